"""Tests that use `device` run on every device, with each implementation of the primitives."""

import gc
import os
import signal

import hypothesis
import pytest

from gpucluster._backends import selection
from gpucluster._backends.cuda import probe
from tests.support.devices import enter_device, reset_device_caches
from tests.support.fake_cupy import real
from tests.support.sampling import find_redundant_items

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")
# A shell starts background jobs with SIGINT ignored, which would defeat the tests of Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Inherited by workers and subprocesses. Idle threads that spin would take the other workers' cores.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")


def pytest_addoption(parser):
    parser.addoption(
        "--exhaustive",
        action="store_true",
        help="run every case on both fake devices, and compile every kernel for every architecture",
    )


@pytest.hookimpl(tryfirst=True)  # before -k and -m, so that they do not change the sample
def pytest_collection_modifyitems(config, items):
    if not config.getoption("exhaustive"):
        redundant_items = set(find_redundant_items(items))
        items[:] = [item for item in items if item not in redundant_items]
        config.hook.pytest_deselected(items=list(redundant_items))


def pytest_collection_finish():
    """Exclude the imported modules and the collected items from every later garbage collection."""
    gc.collect()
    gc.freeze()


def list_real_gpu_parameters(names=("gpu",)):
    try:
        probe.check_device(0)
    except probe.NoGpuError:
        return []
    return [pytest.param(name, marks=pytest.mark.real_gpu) for name in names]


GPUS = ["fake-arrays", "fake-kernels", *list_real_gpu_parameters()]
# Small problems skip the low-precision filter, except on these.
REAL_FILTERS = list_real_gpu_parameters(("gpu-filter", "gpu-bounds"))
FILTERS = ["fake-filter", "fake-reversed", "fake-sm75", *REAL_FILTERS]


@pytest.fixture(params=["cpu-arrays", "cpu-kernels", *GPUS])
def device(request):
    with enter_device(request.param) as device:
        yield device


@pytest.fixture(params=["cpu-arrays", "cpu-kernels", "cpu-bounds", *GPUS, *FILTERS])
def any_implementation(request):
    with enter_device(request.param) as device:
        yield device


@pytest.fixture(params=GPUS)
def gpu(request):
    with enter_device(request.param) as device:
        yield device


@pytest.fixture(
    params=list_real_gpu_parameters() or [pytest.param(None, marks=pytest.mark.skip("needs a GPU"))]
)
def real_gpu(request):
    with enter_device(request.param) as device:
        yield device


@pytest.fixture(params=["fake-arrays", "fake-kernels"])
def fake_gpu(request):
    with enter_device(request.param) as device:
        yield device


@pytest.fixture
def real_cupy():
    if real.cupy is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("CuPy is not installed")
    return real.cupy


@pytest.fixture
def unprobed_devices(monkeypatch):
    """No device has been chosen or probed yet."""
    monkeypatch.delenv(selection.ENVIRONMENT_VARIABLE, raising=False)
    reset_device_caches()
    yield
    reset_device_caches()
