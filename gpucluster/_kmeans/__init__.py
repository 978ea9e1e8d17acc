"""K-Means, written once for every device."""
