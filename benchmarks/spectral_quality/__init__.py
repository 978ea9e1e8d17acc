"""Quality scores of spectral clustering, with and without each of its mechanisms."""
