"""The region adjacency graph of an oversegmentation, and the histogram distance on its edges."""

from dataclasses import dataclass, replace

import numpy as np

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.primitives.region_graphs import (
    SUM_SCALE,
    RegionGraph,
    compute_feature_distances,
    compute_hellinger_distances,
)
from gpucluster._backends.primitives.region_statistics import (
    GRADIENT_SCALE,
    count_histograms,
    measure_adjacency,
)
from gpucluster._image.config import SegmentationConfig
from gpucluster._image.features import TEXTURE_WEIGHT, ImageFeatures

# An image edge mixes the colors, and appears as texture, in a transition band of this many cells.
TRANSITION_CELLS = 4
# Mean unit vectors with a smaller standard deviation differ only by rounding.
MIN_FEATURE_STD = 1e-6


@dataclass(frozen=True)
class RegionMetric:
    """Compares the adjacent regions of a graph whose `borders[0]` are the border lengths."""

    host: Backend
    transition_width: float
    group_starts: np.ndarray  # the first bin of each feature group, then the total bin count
    group_weights: np.ndarray  # texture is last
    feature_gain: float = 0.0  # scales feature distances to standard deviations; 0 without features

    def compute_width_factors(self, graph: RegionGraph) -> np.ndarray:
        """Return 1 for each edge, or less if its smaller region is only a transition band."""
        widths = np.minimum(graph.sizes[graph.first], graph.sizes[graph.second]) / graph.borders[0]
        return np.minimum(widths / self.transition_width, 1) ** 2

    def compute_histogram_distances(
        self, graph: RegionGraph, width_factors: np.ndarray
    ) -> np.ndarray:
        """Return the weighted sum of the feature groups' Hellinger distances, for each edge."""
        distances = compute_hellinger_distances(self.host, graph, self.group_starts)
        distances[-1] *= width_factors
        return self.group_weights.dot(distances)

    def compute_feature_distances(self, graph: RegionGraph) -> np.ndarray:
        """Return the distance between the mean feature vectors, for each edge."""
        return self.feature_gain * compute_feature_distances(
            self.host, graph, self.group_starts[-1]
        )


def build_region_graph(
    features: ImageFeatures, labels: Array, region_count: int, config: SegmentationConfig
) -> tuple[RegionGraph, RegionMetric]:
    """Return the graph of a full-resolution label image on the host, scaled to a total area of 1.

    The rows of its `borders` are the length, and the gradient norm integrated over that length.
    """
    backend = features.backend
    weights, color_groups = zip(*features.compute_color_features(), strict=True)
    groups = [*color_groups, features.compute_texture_features()]
    cell_labels = features.sample_cell_centers(labels)
    histograms = count_histograms(backend, groups, cell_labels, region_count)
    sizes, first, second, lengths, gradient_sums = measure_adjacency(
        backend, labels, region_count, features.gradient_norms, features.cell_size
    )
    area = float(sizes.sum())
    borders = np.array([lengths, gradient_sums / GRADIENT_SCALE]) / area**0.5
    metric = RegionMetric(
        backend.host,
        transition_width=TRANSITION_CELLS * features.cell_size / area**0.5,
        group_starts=np.cumsum([0, *(group.column_count for group in groups)]),
        group_weights=np.append(
            config.color_weight * np.array(weights), config.texture_weight * TEXTURE_WEIGHT
        ),
    )
    return RegionGraph(sizes / area, backend.to_host(histograms), first, second, borders), metric


def add_feature_sums(
    graph: RegionGraph, metric: RegionMetric, means: np.ndarray
) -> tuple[RegionGraph, RegionMetric]:
    """Append the regions' feature vectors to the graph, unless they are constant.

    Distances are relative to the image's standard deviation, so that one merge threshold serves
    networks whose vectors have a large common component, too.
    """
    offsets = means - graph.sizes @ means
    squared_norms = metric.host.compute_squared_norms(offsets)
    std, radius = np.sqrt([graph.sizes @ squared_norms, squared_norms.max()])
    if std < MIN_FEATURE_STD:
        return graph, metric
    offsets *= (SUM_SCALE / radius * graph.sizes)[:, None]
    columns = np.hstack([graph.histograms, np.rint(offsets, out=offsets)], dtype=np.float32)
    graph, metric = graph._replace(histograms=columns), replace(metric, feature_gain=radius / std)
    return append_border_sums(graph, metric.compute_feature_distances(graph)), metric


def append_border_sums(graph: RegionGraph, values: np.ndarray) -> RegionGraph:
    """Append a value for each edge, integrated over the border's length."""
    return graph._replace(borders=np.vstack([graph.borders, values * graph.borders[0]]))
