"""K-Means with limits on the cluster sizes (Bradley, Bennett and Demiriz, 2000)."""
