"""The switches of the spectral quality benchmark."""

import numpy as np

from benchmarks.spectral_quality import sweep
from benchmarks.spectral_quality.mechanisms import SWITCHES, disable_mechanism
from tests.support.spectral import on_reference_devices, score_fit


def test_every_switch_names_an_attribute():
    for name, (_, value) in SWITCHES.items():
        with disable_mechanism(name) as replacement:
            assert replacement is value


@on_reference_devices
def test_a_switch_disables_its_mechanism(device):
    X, labels = sweep.make_distant_group(np.random.default_rng(0))
    assert score_fit(labels, X) == 1
    with disable_mechanism("K-Means across deep valleys"):
        assert score_fit(labels, X) < 0.5
