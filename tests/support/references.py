"""Slow, obvious versions of what the library computes, and data to try them on."""

import numpy as np
import scipy.sparse as sp


def compute_squared_distances(X, C):
    """All pairs in float64, added in the documented order: 16 interleaved sums, left to right."""
    X, C = np.asarray(X, np.float64), np.asarray(C, np.float64)
    return sum(
        sum(np.subtract.outer(X[:, j], C[:, j]) ** 2 for j in range(lane, C.shape[1], 16))
        for lane in range(min(16, C.shape[1]))
    )


def find_nearest(X, C):
    return compute_squared_distances(X, C).argmin(axis=1)


def run_lloyd(X, centers, steps, weights=None):
    """Return the centers after some steps, or None if a cluster ran empty."""
    X = np.asarray(X, np.float64)
    weights = np.ones(len(X)) if weights is None else weights
    for _ in range(steps):
        members = [find_nearest(X, centers) == j for j in range(len(centers))]
        if not all(weights[rows].any() for rows in members):
            return None
        centers = np.array([np.average(X[rows], axis=0, weights=weights[rows]) for rows in members])
    return centers


def compute_laplacian(A, kind):
    A = np.array(A.toarray() if sp.issparse(A) else A, dtype=np.float64)
    np.fill_diagonal(A, 0)
    degrees = A.sum(axis=1)
    L, safe = np.diag(degrees) - A, np.where(degrees > 0, degrees, 1)
    if kind == "unnormalized":
        return L
    return L / safe[:, None] if kind == "random_walk" else L / np.sqrt(np.outer(safe, safe))


def make_labeled_blobs(centers, size, spread=0.3, seed=0):
    rng = np.random.default_rng(seed)
    centers = np.asarray(centers, dtype=np.float64)
    truth = rng.permutation(np.repeat(np.arange(len(centers)), size))
    return centers[truth] + spread * rng.standard_normal((len(truth), centers.shape[1])), truth


def make_random_graph(n, links, seed=0):
    """A connected graph with random weights."""
    rng = np.random.default_rng(seed)
    sources = np.r_[np.arange(n - 1), rng.integers(n, size=links * n)]
    targets = np.r_[np.arange(1, n), rng.integers(n, size=links * n)]
    kept = sources != targets
    A = sp.csr_matrix((rng.uniform(0.5, 2, kept.sum()), (sources[kept], targets[kept])), (n, n))
    return (A + A.T).tocsr()


def chained(blocks, link):
    """Join graphs into a chain by single edges of weight `link`."""
    A = sp.block_diag(blocks, format="lil")
    for end in np.cumsum([block.shape[0] for block in blocks])[:-1]:
        A[end - 1, end] = A[end, end - 1] = link
    return A.tocsr()


def path(n):
    return sp.diags([np.ones(n - 1)] * 2, [-1, 1], format="csr")


def make_clique(n):
    return sp.csr_matrix(1 - np.eye(n))


def make_network(k, size, seed=0):
    """Return a 0/1 graph with hubs and k planted communities, and each node's community."""
    rng = np.random.default_rng(seed)
    truth = rng.permutation(np.repeat(np.arange(k), size))
    fame = np.minimum(rng.pareto(1.5, k * size) + 1, 30)
    odds = np.outer(fame, fame) * np.where(truth[:, None] == truth, 2.5, 0.1 / k) / size
    upper = np.triu(rng.random(odds.shape) < odds, 1)
    return sp.csr_matrix(upper | upper.T, dtype=np.float64), truth
