"""The feature grids and masks that accompany the images of a command."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpucluster import image
from gpucluster._io.errors import DECODE_ERRORS, format_names, make_corrupt_file_error
from gpucluster._io.images.declarations import has_declared_alpha
from gpucluster.cli import paths
from gpucluster.cli.options import Arguments


@dataclass(frozen=True)
class ImageReader:
    """Reads each image, and its items of --features and --mask by the stem of its file name."""

    args: Arguments
    archive: np.lib.npyio.NpzFile | None
    mask_paths: dict[str, list[Path]] | None  # by stem, if --mask is a directory

    @property
    def input_paths(self) -> list[Path | None]:
        masks = [path for group in (self.mask_paths or {}).values() for path in group]
        return [*self.args.images, self.args.model, self.args.features, self.args.mask, *masks]

    def read_pixels(self, source: Path) -> np.ndarray:
        return image.read(source, page=self.args.page)

    def read_grid(self, source: Path) -> np.ndarray | None:
        if self.archive is None:
            return None
        assert self.args.features is not None
        names = self.archive.files
        name = "arr_0" if names == ["arr_0"] and len(self.args.images) == 1 else source.stem
        if name not in self.archive:
            raise ValueError(
                f"{self.args.features} has no array {name!r} for {source}, only "
                f"{format_names(names)}. Name each grid as its image, without the extension."
            )
        with _report_corrupt_file(self.args.features):
            return self.archive[name]

    def read_mask(self, source: Path) -> np.ndarray | None:
        """Return True at the pixels that are neither black nor transparent."""
        if (path := self.args.mask) is None:
            return None
        if self.mask_paths is not None:
            if len(matches := self.mask_paths.get(source.stem, [])) != 1:
                raise ValueError(
                    f"{path} has {len(matches)} files named {source.stem}.*, but {source} needs "
                    "exactly one mask."
                )
            (path,) = matches
        if path.suffix.lower() == ".npy":
            with _report_corrupt_file(path):
                return np.load(path, allow_pickle=False)
        pixels = image.read(path)
        # JPEG's ringing leaves nearly black pixels along the outside of each border.
        threshold = pixels.max() // 2 if path.suffix.lower() in (".jpg", ".jpeg") else 0
        is_set = np.atleast_3d(abs(np.ma.filled(pixels, 0)) > threshold)
        if has_declared_alpha(pixels):
            return is_set[..., :-1].any(axis=2) & is_set[..., -1]
        return is_set.any(axis=2)


@contextmanager
def open_image_reader(args: Arguments) -> Iterator[ImageReader]:
    mask_paths: dict[str, list[Path]] | None = None
    if args.mask and args.mask.is_dir():
        mask_paths = {}
        for path in args.mask.iterdir():
            mask_paths.setdefault(path.stem, []).append(path)
    elif args.mask:
        paths.validate_input_path(args.mask)
    stem, count = Counter(path.stem for path in set(args.images)).most_common(1)[0]
    if count > 1 and (args.features or mask_paths is not None):
        raise ValueError(
            f"{count} images are named {stem}, which --features and --mask match by. Rename them."
        )
    if args.features is None:
        yield ImageReader(args, None, mask_paths)
        return
    paths.validate_extension(args.features, [".npz"])
    paths.validate_input_path(args.features)
    with args.features.open("rb") as file:
        with _report_corrupt_file(args.features):
            archive = np.lib.npyio.NpzFile(file)
        yield ImageReader(args, archive, mask_paths)


@contextmanager
def _report_corrupt_file(path: Path) -> Iterator[None]:
    try:
        yield
    except DECODE_ERRORS as error:
        raise make_corrupt_file_error(path, error) from error
