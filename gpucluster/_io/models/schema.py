"""The fields that a file stores for each kind of model.

Every later release must load these files: a name in the file never changes when its attribute or
class is renamed, and a new field must be optional.
"""

from pkgutil import resolve_name
from typing import Any, NamedTuple

from gpucluster._estimators.hierarchical import HierarchicalKMeans
from gpucluster._estimators.kmeans import KMeans
from gpucluster._estimators.minibatch import MiniBatchKMeans
from gpucluster._estimators.scaling import SCALING_KINDS
from gpucluster._estimators.spectral_clustering import SpectralClustering
from gpucluster._estimators.spectral_embedding import SpectralEmbedding
from gpucluster._io.models import fields as f
from gpucluster._io.models.fields import Field
from gpucluster._kmeans.hierarchical.tree import validate_parent_indices

FORMAT, VERSION = "gpucluster-model", 1


class Schema(NamedTuple):
    source: Any  # the estimator's class, or the public name of one that itself reads files
    fields: tuple[Field, ...]

    @property
    def estimator(self) -> Any:
        return resolve_name(self.source) if isinstance(self.source, str) else self.source


COMMON = (
    Field("n_features", "n_features_in_", f.SIZE, ("features",), "unset"),
    Field("feature_names", "feature_names_in_", f.NAME_ARRAY, ("features",), "unset"),
    Field("fitted_on", "device_", f.TEXT, (), "unset"),
)
CENTERS = (
    *COMMON,
    Field("centres", "cluster_centers_", f.FINITE_FLOATS, ("clusters", "features")),
    Field("labels", "labels_", f.LABELS, ("rows",), "unset"),
    Field("inertia", "inertia_", f.NUMBER, (), "unset"),
    Field("n_iterations", "n_iter_", f.COUNT, (), "unset"),
)
ONLINE_STATE = (
    Field("n_steps", "n_steps_", f.COUNT),
    Field("stream_seed", "_seed", f.COUNT),
    Field("running_means", "_running_means", f.DOUBLES, ("clusters", "features"), "unset"),
    Field("cluster_weights", "_cluster_weights", f.DOUBLES, ("clusters",)),
    Field("fringe_centres", "_candidate_centers", f.DOUBLES, ("clusters", "features")),
    Field("fringe_weights", "_candidate_weights", f.DOUBLES, ("clusters",)),
    Field("stream_statistics", "_running_statistics", f.DOUBLE_TUPLE, (4,)),
)
TREE = (
    Field("parent_centers", "parent_centers_", f.FINITE_FLOATS, ("parents", "features")),
    Field("parent_indices", "parent_indices_", f.LABELS, ("clusters",)),
)
EIGENVECTORS = (
    *COMMON,
    Field("input_shape", "_input_shape", f.SHAPE, ("rows", "features")),
    Field("from_network", "_is_networkx", f.FLAG),
    Field("affinity_matrix", "_affinity_matrix", f.MATRIX, ("rows", "rows")),
    Field("eigenvalues", "eigenvalues_", f.FLOATS, ("eigenvalues",)),
    Field("residuals", "residuals_", f.FLOATS, ("eigenvalues",)),
    Field("added_degree", "_degree_regularization", f.NUMBER),
    Field("node_vectors", "_node_vectors", f.DOUBLES, ("nodes", "vectors")),
    Field("node_eigenvalues", "_node_eigenvalues", f.DOUBLES, ("vectors",)),
    Field("node_points", "_node_points", f.MATRIX, ("nodes", "coordinates"), "None"),
    Field("projection_mean", "_projection_mean", f.DOUBLES, ("features",), "None"),
    Field("projection_axes", "_projection_axes", f.DOUBLES, ("features", "coordinates"), "None"),
)
PARTITION = (
    Field("embedding", "_embedding", f.FLOATS, ("rows", "components")),
    # The graph may be that of a sample of these rows.
    Field("labels", "labels_", f.LABELS, ("labeled rows",)),
    Field("n_clusters", "n_clusters_", f.COUNT),
    Field("node_labels", "_node_labels", f.LABELS, ("nodes",)),
    Field("border_centres", "_centers", f.DOUBLES, ("clusters", "coordinates"), "None"),
    Field("volume_fractions", "_volume_fractions", f.DOUBLES, ("communities",), "None"),
)
EIGENMAP = (
    # The kernel may be that of a sample of these rows.
    Field("embedding", "_embedding", f.FLOATS, ("embedded rows", "components")),
    Field("n_neighbors", "n_neighbors_", f.COUNT),
    Field("gamma", "gamma_", f.NUMBER),
)
IMAGE_CLASSES = (
    Field("n_features", "n_features_in_", f.SIZE, ("features",)),
    Field("fitted_on", "device_", f.TEXT, (), "unset"),
    Field("input_kind", "_input_kind", f.TEXT),
    Field("n_images", "n_images_", f.COUNT),
    Field("n_classes", "n_classes_", f.SIZE, ("classes",)),
    Field("min_regions", "_min_region_count", f.COUNT, (), "None"),
    Field("descriptor_mean", "_mean", f.DOUBLES, ("descriptors",)),
    Field("descriptor_axes", "_axes", f.DOUBLES, ("descriptors", "components"), "None"),
    Field("descriptor_bias", "_bias", f.NUMBER, (), "None"),
    Field("class_centers", "_centers", f.DOUBLES, ("classes", "center components")),
)
SCHEMAS = {
    "kmeans": Schema(KMeans, CENTERS),
    "hierarchical-kmeans": Schema(HierarchicalKMeans, CENTERS + TREE),
    "minibatch-kmeans": Schema(MiniBatchKMeans, CENTERS + ONLINE_STATE),
    "spectral-clustering": Schema(SpectralClustering, EIGENVECTORS + PARTITION),
    "spectral-embedding": Schema(SpectralEmbedding, EIGENVECTORS + EIGENMAP),
    "image-segmenter": Schema("gpucluster.image:ImageSegmenter", IMAGE_CLASSES),
}
TABLE = (
    Field("columns", "columns", f.NAMES, ("features",), "None"),
    Field("scaling", "kind", f.TEXT),
    Field("mean", "mean", f.DOUBLES, ("features",), "unset"),
    Field("scale", "scale", f.DOUBLES, ("features",), "unset"),
)


def validate_model(schema: Schema, fitted: dict[str, Any], table: dict[str, Any] | None) -> None:
    """Raise if the fields are inconsistent, because kernels do not check shapes."""
    sizes: dict[str, int] = {}
    f.validate_fields(schema.fields, fitted, sizes)
    if "parent_indices" in fitted:
        validate_parent_indices(fitted["parent_indices"], sizes["clusters"], sizes["parents"])
    if "class_centers" in fitted:
        length = sizes["features"] + (fitted["input_kind"] != "features")
        width = sizes.get("components", length) + ("descriptor_bias" in fitted)
        if (sizes["descriptors"], sizes["center components"]) != (length, width):
            raise ValueError("class_centers or descriptor_mean does not match the model's features")
    projected = "projection_axes" in fitted
    if projected != ("projection_mean" in fitted):
        raise ValueError("only one of projection_mean and projection_axes is present")
    if not projected and sizes.get("coordinates", sizes["features"]) != sizes["features"]:
        raise ValueError("node_points does not match the model's features")
    if "nodes" in sizes and "node_points" not in fitted and sizes["nodes"] != sizes["features"]:
        raise ValueError("node_points is missing")
    if "volume_fractions" in fitted:
        labels = fitted["node_labels"]
        if not 0 <= labels.min() <= labels.max() < sizes["communities"]:
            raise ValueError("node_labels does not match volume_fractions")
    if table is None:
        return
    f.validate_fields(TABLE, table, sizes)
    if table["scaling"] not in SCALING_KINDS:
        raise ValueError(f"the scaling is not one of {SCALING_KINDS}")
    has_statistics = "mean" in table and "scale" in table and table["scale"].min() > 0
    if table["scaling"] != "none" and not has_statistics:
        raise ValueError("the scaling needs a mean and a positive scale")
