"""The CPU: NumPy arrays, and Numba kernels on a thread pool."""
