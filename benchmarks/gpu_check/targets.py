"""The shapes that are timed, and the goals for them on an H100 or H200."""

from typing import NamedTuple

TINY_ROW_COUNT = 120


class Shape(NamedTuple):
    n: int
    d: int
    k: int | None  # None if the call chooses it
    goal: float | None = None  # seconds

    def __str__(self):
        return f"{self.n:,} x {self.d}, k={self.k or 'auto'}"

    def scale_down(self, is_tiny):
        """Return this shape, or one small enough to emulate that uses the same kernels."""
        if not is_tiny:
            return self
        k = self.k and 2 + self.k // 1024 % 5
        return self._replace(n=TINY_ROW_COUNT, d=min(self.d, 17 + self.d // 256), k=k)


LLOYD_ITERATIONS = 25
LLOYD_SHAPES = [
    Shape(16_000_000, 3, 64, 0.012),
    Shape(10_000_000, 16, 16, 0.012),
    Shape(1_000_000, 128, 1024, 0.020),
    Shape(1_000_000, 128, 4096, 0.060),
    Shape(1_000_000, 768, 1024, 0.100),
]
# Only this kind of data has goals in seconds.
OVERLAPPING = "overlapping float32"
OVERLAPPING_FLOAT16 = "overlapping float16"
MNIST, PATCHES = "MNIST float32", "image patches float32"
REAL_SHAPES = {MNIST: Shape(70_000, 784, 256), PATCHES: Shape(200_000, 75, 1024)}
FLASH_BASELINES = ("flashlib", "flash-kmeans")


class SpeedupGoal(NamedTuple):
    """A goal for the faster flash baseline's Lloyd time divided by gpucluster's."""

    baseline_data: dict[str, str]  # for each kind of data that gpucluster runs, the baselines' kind
    case_count: int
    geometric_mean: float
    minimum: float | None = None


SPEEDUP_GOALS = {
    "float32": SpeedupGoal({OVERLAPPING: OVERLAPPING}, len(LLOYD_SHAPES), 3, 1.5),
    "real float32": SpeedupGoal({name: name for name in REAL_SHAPES}, len(REAL_SHAPES), 3, 1.5),
    "our float32, their float16": SpeedupGoal(
        {OVERLAPPING: OVERLAPPING_FLOAT16}, len(LLOYD_SHAPES), 2
    ),
}

# A batch's goal is a speedup over flash-kmeans on the same dtype.
BATCH_PROBLEM_COUNT, BATCH_PROBLEM, BATCH_SPEEDUP = 64, Shape(37_440, 128, 293), 2

MANIFOLD = Shape(70_000, 784, 10)
MNIST_SPECTRAL = Shape(70_000, 784, 10, 0.100)
MOONS, MOONS_NOISE, MOONS_ARI = Shape(1_000_000, 2, 2, 0.300), 0.06, 0.99
DEFAULT_KMEANS = Shape(1_000_000, 128, 1024, 0.100)
PHOTO = Shape(481 * 321, 3, None, 0.010)
# gpucluster's other configurations for whole calls. HOST_INPUT must not be slower than CPU.
HOST_INPUT, CPU = "host-input", "cpu"

# In rows, or in pixels for segment.
CROSSOVER_SIZES = {
    "kmeans": [4**exponent for exponent in range(4, 11)],
    "spectral": [4**exponent for exponent in range(4, 10)],
    "segment": [4**exponent for exponent in range(5, 11)],
}
STARTUP_SIZES = {"kmeans": 100_000, "spectral": 50_000, "segment": PHOTO.n}
