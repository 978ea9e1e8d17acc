"""Many independent K-Means problems, advanced by the same kernel calls. Start at `pipeline`."""
