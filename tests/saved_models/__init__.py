"""Files that every later release must open, and what they gave when they were written.

They are never rewritten. `python -m tests.saved_models` adds those of a new format version.
"""

from pathlib import Path

import numpy as np
import scipy.sparse

MODEL_DIRECTORY = Path(__file__).parent


def behavior(model, rows):
    """Return all that users can read from a model, or compute with it for some new rows."""
    found = {}
    estimator = getattr(model, "estimator", model)
    for name in dir(estimator):
        if name.endswith("_") and not name.startswith("_") and hasattr(estimator, name):
            value = getattr(estimator, name)
            value = value.toarray() if scipy.sparse.issparse(value) else value
            found[name] = np.asarray(value, str if name == "feature_names_in_" else None)
    if hasattr(model, "n_classes_"):  # The rows are the feature grid of one image.
        (labels,) = model.predict([np.zeros((1, len(rows)))], features=[rows[None]])
        return found | {"predict": labels}
    for method in "predict", "transform":
        if hasattr(model, method):
            found[method] = getattr(model, method)(rows)
    if hasattr(model, "partial_fit"):
        found["partial_fit"] = model.partial_fit(rows).cluster_centers_
    return found
