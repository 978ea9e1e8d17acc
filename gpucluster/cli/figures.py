"""The figure file that --plot writes."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from gpucluster._io.errors import quote_text
from gpucluster.cli.paths import validate_extension

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PLOT_EXTENSIONS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
PLOT_DPI, REGULAR_WEIGHT = 150, 400
PLACEHOLDER_FONT = "Last Resort"  # has a box for every character


def validate_plot_path(path: Path) -> None:
    validate_extension(path, PLOT_EXTENSIONS)
    if find_spec("matplotlib") is None:
        raise ImportError('--plot needs Matplotlib. Run: pip install "gpucluster[plot]"')


def _add_fallback_fonts(figure: "Figure") -> None:
    """Add installed fonts for the characters that the default one lacks, such as Chinese."""
    from matplotlib import font_manager
    from matplotlib.text import Text

    def find_missing(characters: str, properties: font_manager.FontProperties) -> str:
        font = font_manager.get_font(font_manager.findfont(properties))
        return "".join(c for c in characters if c.isprintable() and not font.get_char_index(ord(c)))

    texts = [text for text in figure.findobj(Text) if not text.get_text().isascii()]
    characters = "".join(dict.fromkeys("".join(text.get_text() for text in texts)))
    missing = find_missing(characters, font_manager.FontProperties())
    families: list[str] = []
    fonts = font_manager.fontManager.ttflist
    for name in sorted({font.name for font in fonts if font.weight == REGULAR_WEIGHT}):
        if missing and not name.startswith(PLACEHOLDER_FONT):
            remaining = find_missing(missing, font_manager.FontProperties(family=[name]))
            if remaining != missing:
                missing, families = remaining, [*families, name]
    for text in texts:
        text.set_fontfamily([*text.get_fontfamily(), *families])
    if missing:
        message = f"No installed font has the characters {quote_text(missing)}."
        warnings.warn(f"{message} The plot shows boxes instead.", stacklevel=1)


@contextmanager
def open_figure(file: BinaryIO, n_axes: int = 1) -> Iterator[list["Axes"]]:
    """Yield a row of axes, and save the figure on exit. No display is needed."""
    from matplotlib.figure import Figure

    figure = Figure((6.4 * n_axes, 4.8), layout="constrained")
    yield list(figure.subplots(1, n_axes, squeeze=False)[0])
    _add_fallback_fonts(figure)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # one for each character
        figure.savefig(file, format=Path(file.name).suffix[1:].lower(), dpi=PLOT_DPI)
