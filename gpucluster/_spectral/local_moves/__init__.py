"""Discrete optimization of a partition, by multilevel local moves."""
