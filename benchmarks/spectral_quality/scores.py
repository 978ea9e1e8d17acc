"""The scores. Each function loads its data, and returns `score(fit)` for a `fit(X, k, **options)`.

`features/titles.npz` holds unit-length all-MiniLM-L6-v2 embeddings `X` of the titles, and tags `y`.
`features/camvid.npz` holds a (rows, columns, 384) grid of DINOv2-small patch tokens per frame.
"""

import gzip
from functools import partial

import numpy as np
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.preprocessing import normalize

import gpucluster.metrics
from benchmarks import datasets, networks
from benchmarks.spectral_quality import corner_cases, sweep

SEED_COUNT = 3
CAMVID_CLASSES = 11  # the label 11 is void


def score_problem(fit, X, labels):
    options = {"affinity": "precomputed"} if sp.issparse(X) else {}
    is_scored = labels >= 0
    return adjusted_rand_score(labels[is_scored], fit(X, labels.max() + 1, **options)[is_scored])


def load_family(source, make):
    problems = [make(np.random.default_rng(seed)) for seed in range(SEED_COUNT)]
    return lambda fit: np.mean([score_problem(fit, *problem) for problem in problems])


def _load_shape_sets(source):
    with np.load(source.get_path("shapes.npz")) as arrays:
        names = sorted({key.partition("/")[0] for key in arrays})
        return [(arrays[f"{name}/X"].astype(np.float64), arrays[f"{name}/y"]) for name in names]


def load_shapes(source):
    """The mean over the sets of the best ARI against a reference labeling, where 0 is noise."""
    sets = _load_shape_sets(source)
    return lambda fit: np.mean(
        [
            max(score_problem(fit, X, y.astype(int) - 1) for y in references)
            for X, references in sets
        ]
    )


def load_shape_counts(source):
    sets = _load_shape_sets(source)
    return lambda fit: np.mean([fit(X, "auto").max() + 1 in y.max(axis=1) for X, y in sets])


def load_single_clusters(source):
    rng = np.random.default_rng(0)
    sets = [draw((n, d)) for draw in (rng.standard_normal, rng.random) for n, d in
            ((150, 2), (2000, 2), (600, 5), (600, 100))]  # fmt: skip
    return lambda fit: np.mean([fit(X, "auto").max() == 0 for X in sets])


def _make_nmi_score(X, labels, k=None, seeds=(0,), reduce=np.mean, **options):
    k = k or len(set(labels))
    return lambda fit: reduce(
        [normalized_mutual_info_score(labels, fit(X, k, seed=seed, **options)) for seed in seeds]
    )


def load_network(source, files):
    A, labels = networks.load_labeled_network(source, files)
    return _make_nmi_score(A, labels, seeds=networks.SEEDS, affinity="precomputed")


def load_title_embeddings(source, step=1):
    X, tags = source.load_labeled("features/titles")
    return _make_nmi_score(X[::step], tags[::step], k="auto")


def load_term_weights(source, **options):
    with gzip.open(source.get_path("titles.tsv.gz"), "rt", encoding="utf-8") as file:
        tags, titles = zip(*(line.split("\t") for line in file), strict=True)
    X = TfidfVectorizer(**options).fit_transform(titles)
    return _make_nmi_score(X, tags, seeds=range(SEED_COUNT), reduce=min)


def load_camvid(source):
    """The matched mIoU of patch labels, after nearest-neighbor upsampling."""
    patches, indices, classes = [], [], []
    for name, grid in np.load(source.get_path("features/camvid.npz")).items():
        classes.append(np.load(source.get_path(f"camvid/{name}.npz"))["classes"])
        rows, columns = (
            np.arange(n) * m // n for n, m in zip(classes[-1].shape, grid.shape[:2], strict=True)
        )
        indices.append(sum(map(len, patches)) + rows[:, None] * grid.shape[1] + columns)
        patches.append(grid.reshape(-1, grid.shape[2]))
    X = normalize(np.concatenate(patches, dtype=np.float32))

    def score(fit):
        labels = fit(X, CAMVID_CLASSES)
        frames = [labels[frame] for frame in indices]
        return gpucluster.metrics.matched_iou_score(frames, classes, ignore_label=CAMVID_CLASSES)

    return score


SCORES = {
    "shapes, ARI": load_shapes,
    'shapes, "auto" finds a reference k': load_shape_counts,
    'single clusters, "auto" finds 1': load_single_clusters,
    **{
        f"{name}, NMI": lambda source, name=name: _make_nmi_score(
            *source.load_labeled(name.lower())
        )
        for name in ("PenDigits", "USPS", "MNIST")
    },
    "Fashion-MNIST, NMI": lambda source: _make_nmi_score(*datasets.load_fashion_mnist(source)),
    **{
        f"{name}, NMI": partial(load_network, files=files) for name, files in networks.FILES.items()
    },
    'titles, MiniLM, "auto", NMI': load_title_embeddings,
    '1,000 titles, MiniLM, "auto", NMI': partial(load_title_embeddings, step=4),
    "titles, TF-IDF, lowest NMI": load_term_weights,
    "titles, TF-IDF without rare or stop words, lowest NMI": partial(
        load_term_weights, min_df=2, stop_words="english"
    ),
    "CamVid, matched mIoU": load_camvid,
    **{
        f"{name}, ARI": partial(load_family, make=make)
        for name, make in (sweep.FAMILIES | corner_cases.FAMILIES).items()
    },
}
