"""Kernels for ragged batches of K-Means problems."""
