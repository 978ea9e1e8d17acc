"""Benchmark data: generated, shipped with scikit-image, or read from a directory."""

import gzip
from dataclasses import dataclass, field
from operator import methodcaller
from pathlib import Path

import numpy as np
import sklearn.datasets

import gpucluster.image
from benchmarks.harness import import_optional

FASHION_MNIST_DIRECTORY = Path("/usr/share/datasets/fashion-mnist")


class MissingDataError(Exception):
    """A dataset or the package that ships it is not available."""


@dataclass
class DataSource:
    directory: Path | None
    only: str = ""
    skipped: set = field(default_factory=set)

    def get_path(self, name):
        if self.directory is None or not (self.directory / name).exists():
            raise MissingDataError(f"{name} (pass --data)")
        return self.directory / name

    def load_labeled(self, name):
        with np.load(self.get_path(f"{name}.npz")) as arrays:
            return arrays["X"].astype(np.float32), arrays["y"]

    def load_cases(self, cases):
        """Yield (name, data) for the cases that match `only` and whose data is available."""
        for name, load in cases.items():
            if self.only.lower() in name.lower():
                try:
                    yield name, load(self)
                except MissingDataError as error:
                    self.skipped.add(f"{name}: needs {error}")


def make_labeled_loaders(*names):
    return {name: methodcaller("load_labeled", name.lower()) for name in names}


def make_mixture(n, d, k, seed=0):
    """Return overlapping Gaussian clusters: center distances are similar to those within one."""
    rng = np.random.default_rng(seed)
    centers = rng.standard_normal((k, d), dtype=np.float32) * np.float32(2.35 / d**0.25)
    rows = rng.standard_normal((n, d), dtype=np.float32)
    rows += centers[rng.integers(k, size=n)]
    return rows


def make_uniform(n, d, seed=0):
    return np.random.default_rng(seed).random((n, d), dtype=np.float32)


def make_moons(n, noise):
    return sklearn.datasets.make_moons(n, noise=noise, random_state=0)


def _load_image(name):
    images = import_optional("skimage.data")
    if images is None:
        raise MissingDataError("scikit-image")
    return getattr(images, name)().astype(np.float32)


def load_retina_pixels():
    return _load_image("retina").reshape(-1, 3)


def load_camera_patches():
    windows = np.lib.stride_tricks.sliding_window_view(_load_image("camera"), (8, 8))
    return np.ascontiguousarray(windows.reshape(-1, 64))


def load_patches(source, row_count=200_000):
    """Return random 5 x 5 color patches of the BSDS500 photos, as float32 rows of 75 values."""
    paths, rng = sorted(source.get_path("bsds500").glob("*.jpg")), np.random.default_rng(0)
    parts = []
    for path in paths:
        windows = np.lib.stride_tricks.sliding_window_view(gpucluster.image.read(path), (5, 5, 3))
        patches = windows.reshape(-1, 75)
        parts.append(rng.choice(patches, -(-row_count // len(paths)), replace=False))
    return rng.permutation(np.concatenate(parts))[:row_count].astype(np.float32)


def load_fashion_mnist(source):
    """Return the 70,000 images of Fashion-MNIST (Xiao, Rasul and Vollgraf), and their classes."""
    if not FASHION_MNIST_DIRECTORY.exists():
        raise MissingDataError("Debian's dataset-fashion-mnist")

    def read_parts(name, header_bytes):
        paths = (FASHION_MNIST_DIRECTORY / f"{part}-{name}-ubyte.gz" for part in ("train", "t10k"))
        parts = (gzip.decompress(path.read_bytes())[header_bytes:] for path in paths)
        return np.frombuffer(b"".join(parts), np.uint8)

    images = read_parts("images-idx3", 16).reshape(-1, 784)
    return images.astype(np.float32), read_parts("labels-idx1", 8)


def load_annotated_photos(source):
    """Return the BSDS500 photos, each with its reference segmentations."""
    return [
        (gpucluster.image.read(path), np.load(path.with_suffix(".npz"))["segmentations"])
        for path in sorted(source.get_path("bsds500").glob("*.jpg"))
    ]
