"""The inputs of one size and dtype, each created on first use."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.sparse

import gpucluster


class Size(NamedTuple):
    rows: int
    features: int
    clusters: int
    graph_rows: int
    scored_rows: int  # for silhouettes
    kernel_rows: int  # for dense affinities
    edges: int
    photo_side: int
    sparse_columns: int = 5000
    channels: int = 3

    def scale_tenfold(self):
        counts = ("rows", "graph_rows", "scored_rows", "kernel_rows", "edges")
        larger = {name: 10 * getattr(self, name) for name in counts}
        return self._replace(**larger, photo_side=round(self.photo_side * 10**0.5))


SIZES = {
    "small": Size(600, 6, 4, 600, 600, 600, 3000, 96),
    "large": Size(120_000, 24, 20, 12_000, 5000, 1500, 1_000_000, 512),
}
WORDS_PER_ROW, EDGES_PER_NODE = 30, 10


def make_rows(n, d, k, dtype):
    """Return skewed clusters of unequal sizes, unlike the data of the other suites."""
    rng = np.random.default_rng(7)
    truth = rng.choice(k, n, p=rng.dirichlet(np.full(k, 4.0)))
    values = rng.normal(0, 3 / d**0.3, (k, d))[truth] + rng.gamma(4, 0.5, (n, d))
    return values.astype(dtype), truth


@dataclass
class Case:
    size: Size
    dtype: str
    device: str
    directory: Path

    def __post_init__(self):
        self.k = self.size.clusters
        self.X, self.truth = make_rows(*self.size[:3], self.dtype)
        self.options = {"random_state": 0, "device": self.device}
        self._cache = {}

    def get_cached(self, make, *arguments):
        """Return make(case, *arguments), which several calls share."""
        if (key := (make, *arguments)) not in self._cache:
            self._cache[key] = make(self, *arguments)
        return self._cache[key]

    @property
    def points(self):
        """The rows for graph benchmarks."""
        return self.X[: self.size.graph_rows]

    @cached_property
    def affinity(self):
        return gpucluster.graph.neighbors_graph(self.points).astype(self.dtype)

    @cached_property
    def frame(self):
        import pandas as pd

        return pd.DataFrame(self.X).add_prefix("x")

    @cached_property
    def documents(self):
        """Sparse rows of unit norm: half of the words are common, and half are a topic's."""
        rng, shape = np.random.default_rng(7), (len(self.X), WORDS_PER_ROW)
        column_count = self.size.sparse_columns
        ranks = (column_count ** rng.random(shape)).astype(np.int32)
        topics = rng.integers(column_count, size=self.k)[self.truth, None]
        words = (ranks + topics * (rng.random(shape) < 0.5)) % column_count
        starts = np.arange(0, words.size + 1, WORDS_PER_ROW)
        counts = scipy.sparse.csr_matrix((np.ones(words.size), words.ravel(), starts))
        counts.sum_duplicates()
        lengths = np.sqrt(np.add.reduceat(counts.data**2, counts.indptr[:-1]))
        counts.data /= lengths.repeat(np.diff(counts.indptr))
        return counts.astype(self.dtype)

    @cached_property
    def edges(self):
        """A network with hubs and k communities, in random order."""
        import pandas as pd

        rng, m = np.random.default_rng(7), self.size.edges
        n = m // EDGES_PER_NODE
        sources, targets = (n * rng.random((2, m)) ** 2).astype(int)
        targets += np.where(rng.random(m) < 0.8, (sources - targets) % self.k, 0)
        sources, targets = rng.permutation(n + self.k)[np.stack([sources, targets])]
        weights = (rng.gamma(2, 1, m) + 0.01).round(4)
        return pd.DataFrame({"source": sources, "target": targets, "weight": weights})

    @cached_property
    def photo_bytes(self):
        """A micrograph, padded by reflection, with noise so that the padding has no duplicates."""
        from skimage.data import immunohistochemistry

        side = self.size.photo_side
        tissue = immunohistochemistry()[:side, :side]
        photo = np.pad(tissue, [(0, side - len(tissue))] * 2 + [(0, 0)], "symmetric")
        photo = photo[..., np.arange(self.size.channels) % 3]
        noise = np.random.default_rng(7).integers(-2, 3, photo.shape)
        noise[: len(tissue), : len(tissue), :3] = 0
        return (photo + noise).clip(0, 255).astype(np.uint8)

    @cached_property
    def photo(self):
        return (self.photo_bytes / 255).astype(self.dtype)
