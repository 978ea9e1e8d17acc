"""The base class of all estimators: atomic fits, lazy attributes, pickling and cloning."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.optional_types import is_tensor
from gpucluster._backends.pytorch import DeviceLike, normalize_device
from gpucluster._backends.selection import select_backend
from gpucluster._validation.arrays import to_host_array
from gpucluster._validation.device_context import DeviceContext, enter_device_context


class LazyValue:
    """A large fitted attribute that is computed, or downloaded, on its first read."""

    def __init__(self, compute: Callable[[], Any]) -> None:
        self._compute = compute

    def get_value(self) -> Any:
        value = self._compute()
        self._compute = lambda: value  # which also frees the closure's inputs
        return value


class LazyAttribute:
    """A descriptor for a public fitted attribute that a fit may set to a `LazyValue`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, estimator: "Estimator | None", owner: type | None = None) -> Any:
        return self if estimator is None else estimator._get_attribute(self._name)

    def __set__(self, estimator: "Estimator", value: Any) -> None:
        estimator.__dict__[self._name] = value


class Estimator(BaseEstimator):
    device: DeviceLike
    device_: str
    n_features_in_: int

    @contextmanager
    def _rollback_on_error(self) -> Iterator[None]:
        previous_state = dict(self.__dict__)
        try:
            yield
        except BaseException:
            self.__dict__ = previous_state
            raise

    @contextmanager
    def _enter_fit(self, X: Any) -> Iterator[DeviceContext]:
        """Activate the device for an in-memory fit. A failure leaves the estimator unchanged."""
        with self._rollback_on_error(), enter_device_context(self.device, X) as context:
            yield context
            self.device_ = context.backend.name

    def _get_attribute(self, name: str) -> Any:
        """Return a fitted attribute, and evaluate it if it is a `LazyValue`."""
        if name not in self.__dict__:
            raise AttributeError(f"{type(self).__name__} is not fitted yet. Call fit first.")
        # It stays wrapped, because scikit-learn requires that predict leaves __dict__ unchanged.
        value = self.__dict__[name]
        return value.get_value() if isinstance(value, LazyValue) else value

    def _reset_unavailable_device(self) -> None:
        """Set device="auto" if a loaded model names a GPU that this machine lacks."""
        if not ("device_" in self.__dict__ and str(self.device).startswith("cuda")):
            return
        try:
            select_backend(self.device)
        except (RuntimeError, ValueError):
            warnings.warn(
                f'The model has device="{self.device}", which does not work on this machine, so '
                'it now has device="auto".',
                stacklevel=3,
            )
            self.device = "auto"

    def __getstate__(self) -> dict[str, Any]:
        # A pickle holds host arrays only, so that it loads without a GPU or PyTorch.
        state = dict(super().__getstate__())
        for name in state.keys() & self.__dict__.keys():
            state[name] = normalize_device(to_host_array(self._get_attribute(name)))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._reset_unavailable_device()

    def __sklearn_clone__(self) -> Self:
        # clone deep-copies each parameter, which PyTorch rejects for a tensor with a grad_fn.
        source = object.__new__(type(self))
        for name, value in vars(self).items():
            source.__dict__[name] = value.detach() if is_tensor(value) else value
        return BaseEstimator.__sklearn_clone__(source)


def count_distinct_labels(backend: Backend, labels: Array, n_clusters: int) -> int:
    is_used = backend.xp.zeros(n_clusters, bool)
    is_used[labels] = True
    return int(is_used.sum())


def warn_if_too_few_clusters(n_distinct: int, n_clusters: int) -> None:
    if n_distinct < n_clusters:
        warnings.warn(
            f"Number of distinct clusters ({n_distinct}) found smaller than n_clusters "
            f"({n_clusters}). Possibly due to duplicate points in X.",
            ConvergenceWarning,
            stacklevel=2,
        )
