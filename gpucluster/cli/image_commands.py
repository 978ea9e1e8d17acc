"""`gpucluster segment` and `quantize`, and `predict` for images."""

import sys
import time
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import typer
from tqdm import tqdm

import gpucluster
from gpucluster import image
from gpucluster._backends.selection import select_backend
from gpucluster._image.palette import make_class_colors
from gpucluster._io.atomic_write import validate_output_path, write_atomically
from gpucluster._io.display_text import escape_control_characters
from gpucluster._io.images.declarations import has_declared_alpha
from gpucluster._io.images.writers import make_display_palette, write_quantized, write_segments
from gpucluster.cli import paths
from gpucluster.cli.console import open_stdout, show_progress
from gpucluster.cli.errors import EXIT_FAILURE, EXPECTED_ERRORS, print_error, record_warnings
from gpucluster.cli.figures import PLOT_EXTENSIONS, open_figure, validate_plot_path
from gpucluster.cli.image_input import ImageReader, open_image_reader
from gpucluster.cli.options import SEGMENT_OPTIONS, TABLE_OPTIONS, TEXT_OPTIONS, Arguments
from gpucluster.cli.summary import Summary, describe_clusters, print_summary

# Lossy formats would corrupt labels and reintroduce colors.
OUTPUT_EXTENSIONS = (".png", ".tif", ".tiff", ".npy")
RGB = ["red", "green", "blue"]
# By channel count, and whether the last channel is alpha.
CHANNEL_NAMES = {
    (1, False): ["grey"],
    (2, True): ["grey", "alpha"],
    (3, False): RGB,
    (4, True): [*RGB, "alpha"],
}


class ImageJob(NamedTuple):
    source: Path
    output: Path | None
    plot: Path | None


def predict_images(args: Arguments, model: "image.ImageSegmenter") -> None:
    table_options = (TABLE_OPTIONS | TEXT_OPTIONS).keys() - SEGMENT_OPTIONS.keys()
    args.reject_options(" ".join(sorted(table_options)), "for a model of images")
    args = replace(args, images=[args.file, *(args.more_files or ())])
    process_images(args, "predict", model.set_params(device=args.device, channel_axis=-1))


def process_images(
    args: Arguments, command: str, model: "image.ImageSegmenter | None" = None
) -> None:
    is_shared = args.shared or args.save is not None
    if is_shared and args.n_clusters is None:
        raise ValueError("--shared and --save need the number of classes. Pass -k N.")
    with open_image_reader(args) as reader:
        jobs = _plan_jobs(reader, command, is_shared or model is not None)
        if is_shared:
            model = _fit_shared_classes(reader)
        if not args.save or args.output or args.json or args.plot:
            _run_jobs(jobs, reader, command, model)


def _fit_shared_classes(reader: ImageReader) -> "image.ImageSegmenter":
    """Fit and save. The classes depend on every image, so one that fails ends the command."""
    args = reader.args
    current: list[Path] = []  # the image that is being processed, if any

    def read_images() -> Iterator[np.ndarray]:
        with show_progress("Fit", len(args.images), "images", len(args.images) > 1) as on_progress:
            for source in args.images:
                current.append(source)
                yield reader.read_pixels(source)
                current.clear()
                on_progress(1)

    model = image.ImageSegmenter(
        int(args.k), method=args.method, random_state=args.seed, device=args.device
    )
    grids: Any = args.features and map(reader.read_grid, args.images)
    with record_warnings() as warnings:
        try:
            model.fit(read_images(), features=grids, masks=map(reader.read_mask, args.images))
        except EXPECTED_ERRORS as error:
            print_error(error, *current)
            raise typer.Exit(EXIT_FAILURE) from None
    lines = [f"warning: {warning}" for warning in warnings]
    if args.save:
        gpucluster.save(model, args.save)
        lines.append(f"{model.n_classes_} classes of {model.n_images_} images; wrote {args.save}")
    for line in lines:
        print(escape_control_characters(line), file=sys.stderr)
    return model


def _run_jobs(
    jobs: list[ImageJob], reader: ImageReader, command: str, model: "image.ImageSegmenter | None"
) -> None:
    """Process every image. If one of several fails, report it and exit with 1 at the end."""
    args, device, n_failed = reader.args, select_backend(reader.args.device).backend.name, 0
    with show_progress(command.title(), len(jobs), "images", len(jobs) > 1) as on_progress:
        for job in jobs:
            try:
                summary = _process_image(job, reader, command, model)
            except EXPECTED_ERRORS as error:
                if len(jobs) == 1:
                    raise
                print_error(error, job.source)
                n_failed += 1
                continue
            summary = {"command": command, "input": str(job.source), "device": device, **summary}
            if len(jobs) == 1 or args.json:
                print_summary(summary, args.json)
            else:
                _print_summary_line(summary)
            on_progress(1)
    if n_failed:
        raise typer.Exit(EXIT_FAILURE)


def _plan_jobs(reader: ImageReader, command: str, has_classes: bool) -> list[ImageJob]:
    args = reader.args
    images, output = args.images, paths.resolve_output(args.output)
    uses_stdout = not (output or args.json or args.plot or args.save)
    if uses_stdout and (len(images) > 1 or sys.stdout.isatty()):
        raise ValueError("Pass -o with a file for one image's result, or a directory for several.")
    output_suffix = ".quantized.png" if command == "quantize" else ".segments.png"
    plot_suffix = ".classes.png" if has_classes else ".boundaries.png"
    outputs = _expand_output(output, images, output_suffix, OUTPUT_EXTENSIONS)
    plots = _expand_output(args.plot, images, plot_suffix, PLOT_EXTENSIONS)
    if plots[0]:
        validate_plot_path(plots[0])
    paths.validate_distinct_paths([*outputs, *plots, args.save], reader.input_paths)
    for path in (output, args.plot):
        if path and not path.suffix:
            path.mkdir(parents=True, exist_ok=True)
    if args.save:
        validate_output_path(args.save)
    return list(map(ImageJob, images, outputs, plots))


def _expand_output(
    output: Path | None, images: list[Path], suffix: str, extensions: Collection[str]
) -> list[Path | None]:
    """Return each image's output path. `output` is a file, or a directory."""
    if output is None:
        return [None] * len(images)
    if output.is_dir() or not output.suffix:
        return [output / (path.stem + suffix) for path in images]
    if len(images) > 1:
        raise ValueError(f"{output} is one file, for {len(images)} images. Name a directory.")
    paths.validate_extension(output, extensions)
    return [output]


def _print_summary_line(summary: Summary) -> None:
    line = "{input}: {k} clusters on {device} in {seconds[total]:.2f} s".format(**summary)
    warnings = (f"warning: {warning}" for warning in summary["warnings"])
    for text in (f"{line}; wrote {', '.join(summary['written'])}", *warnings):
        tqdm.write(escape_control_characters(text), file=sys.stderr)


def _process_image(
    job: ImageJob, reader: ImageReader, command: str, model: "image.ImageSegmenter | None"
) -> Summary:
    args, timestamps, quality = reader.args, [time.perf_counter()], {}
    output_paths = [path for path in (job.output, job.plot) if path]
    for path in output_paths:
        validate_output_path(path)
    with record_warnings() as warnings:
        pixels = reader.read_pixels(job.source)
        grid, mask = reader.read_grid(job.source), reader.read_mask(job.source)
        timestamps.append(time.perf_counter())
        seed, device, palette = args.seed, args.device, None
        if model is not None:
            grids = None if grid is None else [grid]
            (labels,) = model.predict([pixels], features=grids, masks=[mask])
        elif command == "segment":
            labels = image.segment(
                pixels, args.n_clusters, args.method, mask, seed, device, features=grid
            )
        else:
            palette, labels = image.quantize(pixels, int(args.k), random_state=seed, device=device)
        timestamps.append(time.perf_counter())
        has_alpha = has_declared_alpha(pixels)
        rows, row_labels = np.asarray(pixels).reshape(labels.size, -1), labels.ravel()
        if row_labels.min() < 0:
            rows, row_labels = rows[row_labels >= 0], row_labels[row_labels >= 0]
        names = CHANNEL_NAMES.get((rows.shape[1], has_alpha))
        clusters = describe_clusters(row_labels, model.n_classes_ if model else 0, rows, names)
        if palette is not None:
            colors = palette.reshape(len(palette), -1)
            errors = np.subtract(rows, colors[row_labels], dtype=np.float32)
            quality["rms_error"] = float(np.sqrt(np.square(errors, out=errors).mean(dtype=float)))
            write_image = partial(write_quantized, palette, labels, has_alpha)
        elif model is not None:
            write_image = partial(
                write_segments, make_class_colors(np.arange(len(clusters))), labels
            )
        else:
            means = [list(cluster["means"].values()) or [0] * rows.shape[1] for cluster in clusters]
            colors = make_display_palette(np.array(means), pixels.dtype)
            write_image = partial(write_segments, colors, labels)
        with write_atomically(job.output, job.plot) as (image_file, plot_file):
            if image_file:
                write_image(image_file, Path(image_file.name).suffix.lower())
            if plot_file:
                from gpucluster import plot

                with open_figure(plot_file) as (ax,):
                    plot.segmentation(pixels, labels, "overlay" if model else "boundaries", ax=ax)
        if not (output_paths or args.json):
            with open_stdout() as stream:
                write_image(stream, ".png")
    durations = np.diff([*timestamps, time.perf_counter()]).tolist()
    stages = dict(zip(("read", "cluster", "write"), durations, strict=True))
    return {
        "pixels": labels.size,
        "unlabelled": labels.size - len(row_labels),
        "k": len(clusters),
        "k_chosen": args.n_clusters is None and model is None,
        "quality": quality,
        "clusters": clusters,
        "seconds": {"total": sum(durations), **stages},
        "written": list(map(str, output_paths)),
        "notes": [],
        "warnings": warnings,
    }
