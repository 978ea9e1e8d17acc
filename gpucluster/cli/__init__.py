"""The command line. Each command imports its implementation lazily, so that --help is fast."""

import gc
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Annotated, Any

import typer

from gpucluster.cli import options as o
from gpucluster.cli.errors import ErrorReportingGroup
from gpucluster.cli.options import Arguments

type Handler = Callable[[Arguments], None]

# Imports allocate about half a million objects, and almost no garbage.
GC_THRESHOLD = 200_000
KEYWORD_ONLY = Parameter.KEYWORD_ONLY

app = typer.Typer(
    cls=ErrorReportingGroup,
    help="K-Means and spectral clustering on the GPU, with a fast CPU path.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def main() -> None:
    gc.set_threshold(GC_THRESHOLD)
    try:
        app(prog_name="gpucluster")
    finally:
        gc.freeze()  # skips the slow collections at exit


def _register_command(command_name: str, **declarations: Any) -> Callable[[Handler], Handler]:
    """Register a command whose parameters are the given fields of `Arguments`, in that order."""

    def register_handler(handler: Handler) -> Handler:
        def run_command(**values: Any) -> None:
            handler(Arguments(**values))

        parameters = []
        for name, declaration in declarations.items():
            hint: Any = Annotated[Arguments.__annotations__[name], declaration]
            default = Parameter.empty if declaration in o.REQUIRED else getattr(Arguments, name)
            parameters.append(Parameter(name, KEYWORD_ONLY, default=default, annotation=hint))
        run_command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        app.command(command_name, help=handler.__doc__)(run_command)
        return handler

    return register_handler


@_register_command("kmeans", file=o.FILE, k=o.CLUSTERS, **o.KMEANS_OPTIONS, **o.TEXT_OPTIONS)
def _run_kmeans(args: Arguments) -> None:
    """Cluster a table or an array with K-Means."""
    from gpucluster.cli.table_commands import run_fit

    run_fit(args, "kmeans")


@_register_command("spectral", file=o.FILE, k=o.CLUSTERS, **o.SPECTRAL_OPTIONS, **o.TEXT_OPTIONS)
def _run_spectral(args: Arguments) -> None:
    """Find clusters of any shape in a table, an array or a graph."""
    from gpucluster.cli.table_commands import run_fit

    run_fit(args, "spectral")


@_register_command(
    "predict", model=o.MODEL, file=o.FILE, more_files=o.MORE_FILES, **o.TABLE_OPTIONS,
    **o.TEXT_OPTIONS, **o.IMAGE_INPUT_OPTIONS,
)  # fmt: skip
def _run_predict(args: Arguments) -> None:
    """Assign new rows or images to a saved model's clusters."""
    from gpucluster._io.models.serialization import load

    assert args.model is not None
    if hasattr(model := load(args.model), "n_images_"):
        from gpucluster.cli.image_commands import predict_images

        return predict_images(args, model)
    from gpucluster.cli.table_commands import run_predict

    if args.more_files:
        raise ValueError(f"{args.model} is a model of rows, which takes one FILE. Omit the others.")
    args.reject_options(" ".join(o.IMAGE_INPUT_OPTIONS), "for a model of rows")
    return run_predict(args, model)


@_register_command("segment", images=o.IMAGES, k=o.REGIONS, **o.SEGMENT_OPTIONS)
def _run_segment(args: Arguments) -> None:
    """Segment images into regions, or into classes that they share."""
    from gpucluster.cli.image_commands import process_images

    process_images(args, "segment")


@_register_command("quantize", images=o.IMAGES, k=o.COLORS, **o.IMAGE_OPTIONS)
def _run_quantize(args: Arguments) -> None:
    """Reduce images to a few colors."""
    from gpucluster.cli.image_commands import process_images

    process_images(args, "quantize")


@app.command("demo")
def _run_demo(device: Annotated[str, o.DEVICE] = "auto") -> None:
    """Time and score both algorithms on built-in data."""
    from gpucluster.cli.demo_command import run_demo

    run_demo(device)


@app.command("info")
def _run_info() -> None:
    """Print versions and devices, and what to install to use a GPU."""
    from gpucluster.cli.info_command import print_environment

    print_environment()
