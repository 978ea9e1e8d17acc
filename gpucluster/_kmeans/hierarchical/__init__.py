"""Two-level hierarchical K-Means, for large codebooks. Start at `pipeline`."""
