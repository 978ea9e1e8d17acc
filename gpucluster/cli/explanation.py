"""The part of a summary that explains the clusters by the features, and notes on doubtful ones."""

import re
import shlex
from typing import Any

import numpy as np
import scipy.sparse as sp

from gpucluster._backends.selection import CPU
from gpucluster._estimators.scaling import Scaling
from gpucluster._estimators.select_k import Selection
from gpucluster._io.errors import format_names
from gpucluster._io.features import Features, Matrix
from gpucluster._metrics.profiles import compute_deviations, compute_profiles, select_largest
from gpucluster._spectral.n_clusters import MAX_NOISE_SCORE, compute_eigengaps
from gpucluster.cli.memory import sample_rows, take_rows
from gpucluster.cli.summary import list_clusters

CANCELLATION_RTOL = 1e-10  # a smaller cluster mean, relative to the column mean, is rounding error
# A mean that is fewer standard deviations from the overall mean distinguishes nothing.
MIN_DISTINGUISHING_SCORE, MAX_DISTINGUISHING_COLUMNS = 0.25, 3
# Twice the sampling error of a mean silhouette.
NEAR_TIE_MARGIN, MAX_NEAR_TIES = 0.02, 3
EIGENGAP_TIE_FRACTION = 0.8  # of the logarithmic gap after the chosen k
# A column is code-like if it holds integers, and either few distinct ones or a code's name.
MAX_CODE_VALUES, MIN_ROWS_PER_CODE, CODE_SAMPLE_SIZE = 12, 5, 10_000
CODE_NAME = re.compile(r"(?i:(^|[\W_])(id|code|zip|postcode|zipcode|year))$|[a-z](Id|ID|Code)$")
MIN_DECIDING_FRACTION = 0.75  # of the column's variance, between the clusters
MAX_CODE_CANDIDATES, CODE_TOLERANCE = 100, 1e-6


class Explanation:
    """The profiles of the clusters. Scores refer to the scaled rows, and means to the file's."""

    def __init__(
        self, features: Features, scaled: Matrix, scaling: Scaling, labels: np.ndarray, k: int,
        is_scaling_fitted: bool,
    ) -> None:  # fmt: skip
        self._features = features
        is_overwritten = scaled is features.values and scaling.kind != "none"
        self._applied_scaling = scaling if is_overwritten else None
        with CPU.activate():
            self._scaled = self._unscaled = compute_profiles(CPU, scaled, labels, k)
            if scaled is not features.values:
                self._unscaled = compute_profiles(CPU, features.values, labels, k)
            if is_scaling_fitted and scaling.kind != "none":
                self._deviations = np.ones(scaled.shape[1])
            else:
                self._deviations = compute_deviations(CPU, scaled, self._scaled.overall_means)
        self._explained_fractions = self._scaled.compute_explained_fractions(self._deviations)

    def _restore_units(self, values: np.ndarray, columns: Any = slice(None)) -> np.ndarray:
        """Invert a scaling that was applied to `features.values` in place."""
        if (scaling := self._applied_scaling) is None:
            return values
        values = values * scaling.scale[columns] + scaling.mean[columns]
        return np.where(abs(values) < CANCELLATION_RTOL * abs(scaling.mean[columns]), 0.0, values)

    def describe(self, max_clusters: int | None, max_columns: int | None) -> dict[str, Any]:
        """Return the summary's "clusters" and "overall". The limits are for display.

        They keep the first clusters, and the columns whose variance the clusters explain best.
        """
        profiles, names = self._unscaled, self._features.column_names
        shown = select_largest(self._explained_fractions, max_columns)
        shown_names = [names[column] for column in shown]
        means = np.vstack([profiles.means[:max_clusters, shown], profiles.overall_means[shown]])
        means = self._restore_units(means, shown)
        clusters = list_clusters(profiles.sizes, means[:-1], shown_names)
        for cluster, scores in zip(
            clusters, self._scaled.standardize(self._deviations), strict=False
        ):
            columns = np.flatnonzero(abs(scores) >= MIN_DISTINGUISHING_SCORE)
            columns = columns[np.argsort(-abs(scores[columns]), kind="stable")]
            cluster["distinguishing"] = {
                names[column]: float(scores[column])
                for column in columns[:MAX_DISTINGUISHING_COLUMNS]
            }
        size = int(profiles.sizes.sum())
        overall_means = dict(zip(shown_names, means[-1].tolist(), strict=True)) if size else {}
        return {"clusters": clusters, "overall": {"size": size, "means": overall_means}}

    def make_code_notes(self) -> list[str]:
        """Name the code-like columns that decided the clusters, unless all are of that kind."""
        X, names = self._features.values, self._features.column_names
        if sp.issparse(X) or not 1 < len(names) <= MAX_CODE_CANDIDATES:
            return []
        fractions = self._explained_fractions
        # A column of small variance may agree with the clusters, but cannot have decided them.
        between = fractions * self._deviations**2
        is_deciding = (fractions >= MIN_DECIDING_FRACTION) & (between >= between.mean())
        if not is_deciding.any():
            return []
        sample = take_rows(X, sample_rows(X.shape[0], CODE_SAMPLE_SIZE, seed=0))
        sample = self._restore_units(np.asarray(sample, np.float64))
        is_code = np.array([_is_code(*pair) for pair in zip(names, sample.T, strict=True)])
        columns = np.flatnonzero(is_deciding & is_code)
        if is_code.all() or not len(columns):
            return []
        causes = format_names([f"{names[i]} ({fractions[i]:.0%})" for i in columns])
        # One option for each column, since a name may contain a comma.
        options = " ".join(f"--exclude {shlex.quote(names[i])}" for i in columns)
        return [
            f"The clusters follow a code-like column, and explain most of its variance: {causes}. "
            f"Unless it is a measurement, pass {options}."
        ]


def _is_code(name: str, values: np.ndarray) -> bool:
    # The tolerance is for the inverted scaling. It shrinks with the range: 1e-9 is not the code 0.
    tolerance = CODE_TOLERANCE * min(np.ptp(values), 1)
    if not np.allclose(values, integers := values.round(), rtol=1e-12, atol=tolerance):
        return False
    max_count = min(MAX_CODE_VALUES, len(values) / MIN_ROWS_PER_CODE)
    return bool(CODE_NAME.search(name)) or len(np.unique(integers)) <= max_count


def make_near_tie_notes(selection: Selection) -> list[str]:
    scores = {k: s for k, s in zip(selection.k_values, selection.scores, strict=True) if k > 1}
    best = scores.pop(selection.k, None)
    ties = [k for k in scores if best is not None and scores[k] > best - NEAR_TIE_MARGIN]
    ties.sort(key=lambda k: -scores[k])
    if not ties:
        return []
    others = ", ".join(f"{scores[k]:.3f} for k={k}" for k in ties[:MAX_NEAR_TIES])
    more = f" and {len(ties) - MAX_NEAR_TIES} more" if len(ties) > MAX_NEAR_TIES else ""
    return [
        f"The choice of k={selection.k} is a near tie: its silhouette is {best:.3f}, against "
        f"{others}{more}. Compare -k {ties[0]}."
    ]


def make_eigengap_notes(eigenvalues: np.ndarray, k: int) -> list[str]:
    """Name another k whose eigengap is significant, and about as wide as that of `k`."""
    if not (2 <= k < len(eigenvalues) and eigenvalues[-1] > 0):
        return []
    gaps = dict(enumerate(compute_eigengaps(eigenvalues.clip(min=0)).tolist(), 2))
    chosen_gap = gaps.pop(k)
    other = max(gaps, key=gaps.__getitem__, default=None)
    if other is None or gaps[other] < max(EIGENGAP_TIE_FRACTION * chosen_gap, MAX_NOISE_SCORE):
        return []
    return [
        f"The choice of k={k} is a near tie: the eigenvalues rise {np.exp(chosen_gap):.1f}-fold "
        f"after it, and {np.exp(gaps[other]):.1f}-fold after k={other}. Compare -k {other}."
    ]
