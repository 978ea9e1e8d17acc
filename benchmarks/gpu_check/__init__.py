"""Check and time the CUDA path with one command: `python -m benchmarks.gpu_check --out DIR`."""
