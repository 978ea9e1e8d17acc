"""The named options of `init`.

To add one, write an `Initializer` in its own module, as `random_rows` does, and list its name in
`InitMethod` and `INITIALIZERS`. It then serves `KMeans`, `MiniBatchKMeans` and `select_k` on every
device. It is called once per `n_init`, with a sample if the data is large.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._kmeans.dataset import WeightedDataset
from gpucluster._kmeans.init.random_rows import sample_random_centers

# Maps (dataset, k, rng) to (k, d) float64 centers on the dataset's device.
type Initializer = Callable[[WeightedDataset, int, np.random.Generator], Array]
type InitMethod = Literal["k-means++", "random"]

INITIALIZERS: dict[str, Initializer] = {"random": sample_random_centers}
# The default, `initialize_centers`, is not an `Initializer`: it handles `n_init` and sampling.
INIT_METHODS = ("k-means++", *INITIALIZERS)
