"""Which groups of nodes are too small to get a cluster, and which labels they get instead."""
