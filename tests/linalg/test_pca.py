"""Robustness of the randomized PCA."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import pdist

from gpucluster._backends.primitives.ranges import as_points
from gpucluster._linalg.pca import fit_randomized_pca
from tests.support.spectral import (
    make_hub_rows,
    on_reference_devices,
    replace_entries,
)

pytestmark = pytest.mark.usefixtures("device")


@on_reference_devices
@pytest.mark.parametrize("convert", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize(
    ("index", "value"),
    [
        (0, 1e20),
        (np.s_[:40], -3.4e38),
        (np.s_[:, 3], 1.7e18),
        (np.s_[:40, 0], -999999),
        ((np.arange(40), np.arange(40)), -9999),
    ],
)
def test_pca_preserves_clusters_despite_fill_values(device, convert, index, value):
    rows, true_labels = make_hub_rows()
    points = as_points(device.backend, device.put(convert(replace_entries(rows, index, value))))
    projected = device.get(
        fit_randomized_pca(points, 8, 5, np.random.default_rng(0))(points).values
    )
    means = [
        [values[40:][true_labels[40:] == i].mean(axis=0) for i in range(3)]
        for values in (projected, rows)
    ]
    assert (pdist(means[0]) > 0.9 * pdist(means[1])).all()


def test_empty_sparse_columns_get_zero_loadings(device):
    rows = sp.random(60, 12, density=0.5, format="csr", rng=0)
    spread = sp.csr_matrix((rows.data, 50 * rows.indices, rows.indptr), shape=(60, 600))
    compact, wide = (
        fit_randomized_pca(as_points(device.backend, device.put(X)), 3, 2, np.random.default_rng(0))
        for X in (rows, spread)
    )
    for expected, actual in zip(map(device.get, compact), map(device.get, wide), strict=True):
        np.testing.assert_allclose(actual[::50], expected, atol=1e-12)
        assert np.count_nonzero(actual) == np.count_nonzero(actual[::50])
