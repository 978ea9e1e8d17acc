"""Plots of clusters, their profiles, spectra, model selection and segmentations.

Each function draws on ``ax``, or on a new figure, and returns the Matplotlib Axes. Arrays may be on
a GPU, from which only the plotted data is downloaded. The extra ``plot`` installs Matplotlib.
"""

from gpucluster.plot._clusters import clusters
from gpucluster.plot._curves import selection, spectrum
from gpucluster.plot._profiles import profiles
from gpucluster.plot._segmentation import segmentation

__all__ = ["clusters", "profiles", "segmentation", "selection", "spectrum"]
