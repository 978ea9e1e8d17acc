"""Segmentation against scikit-image."""

import time
from functools import partial

import numpy as np

import gpucluster
from benchmarks.datasets import MissingDataError, load_annotated_photos
from benchmarks.harness import GPUCLUSTER, import_optional, run_benchmark, time_call
from benchmarks.processes import measure_peak_memory
from benchmarks.table import Table, format_seconds


def _load_photos(source):
    if import_optional("skimage") is None:
        raise MissingDataError("scikit-image")
    return load_annotated_photos(source)


def _run_normalized_cuts(photo):
    from skimage import graph, segmentation

    superpixels = segmentation.slic(photo, 400, compactness=30)
    region_graph = graph.rag_mean_color(photo, superpixels, mode="similarity")
    return graph.cut_normalized(superpixels, region_graph, rng=0)


def _run_felzenszwalb(photo):
    return import_optional("skimage.segmentation").felzenszwalb(photo, 500, 0.8, 500)


def benchmark_quality(source, device):
    table = Table("BSDS500: mean time and scores")
    methods = {
        GPUCLUSTER: lambda photo: gpucluster.image.segment(photo, device=device),
        "felzenszwalb(500, 0.8, 500)": _run_felzenszwalb,
        "slic(400) + cut_normalized": _run_normalized_cuts,
    }
    for _, photos in source.load_cases({"BSDS500": _load_photos}):
        for photo, _ in photos[:3]:
            methods[GPUCLUSTER](photo)
        for library, run in methods.items():
            start = time.perf_counter()
            results = [run(photo) for photo, _ in photos]
            elapsed = (time.perf_counter() - start) / len(photos)
            cells = _format_scores(results, photos)
            table.add_row({"library": library, "time": format_seconds(elapsed), **cells})


def _format_scores(results, photos):
    scores = [
        gpucluster.metrics.segmentation_scores(labels, truths)
        for labels, (_, truths) in zip(results, photos, strict=True)
    ]
    subsets = {"covering, PRI, VI": scores, "every second image": scores[1::2]}
    return {
        name: "{:.3f}, {:.3f}, {:.2f}".format(*np.mean(subset, axis=0))
        for name, subset in subsets.items()
    }


def _load_grids(source):
    """Return the photos, and their (rows, columns, 384) grids of DINOv2-small patch tokens."""
    paths = sorted(source.get_path("bsds500").glob("*.jpg"))
    with np.load(source.get_path("features/bsds500.npz")) as archive:
        return load_annotated_photos(source), [archive[path.stem] for path in paths]


def _segment_photos(photos, grids, device):
    return [
        gpucluster.image.segment(photo, features=grid, device=device)
        for (photo, _), grid in zip(photos, grids, strict=True)
    ]


def benchmark_features(source, device):
    table = Table("BSDS500: segment with DINOv2-small features, and without")
    for _, (photos, grids) in source.load_cases({"BSDS500": _load_grids}):
        _segment_photos(photos[:3], grids[:3], device)
        calls = {
            name: partial(_segment_photos, photos, values, device)
            for name, values in (("color", [None] * len(photos)), ("features", grids))
        }
        timings = run_benchmark(calls, warm_up=False)
        for name, timing in timings.items():
            cells = {
                "time": format_seconds(timing.seconds / len(photos)),
                "ratio": f"{timing.seconds / timings['color'].seconds:.2f}",
            }
            table.add_row({"input": name, **cells, **_format_scores(timing.result, photos)})


def _enlarge_photo(photo, zoom):
    large = photo.repeat(zoom, axis=0).repeat(zoom, axis=1) // 8 * 7
    return large + np.random.default_rng(0).integers(24, size=large.shape, dtype=np.uint8)


def _segment_photo(photo, method, device):
    return gpucluster.image.segment(photo, 8, method, device=device)


def benchmark_scaling(source, device):
    table = Table("segment, on an enlarged photo with noise")
    for _, photos in source.load_cases({"BSDS500": _load_photos}):
        for zoom in (3, 9):
            photo = _enlarge_photo(photos[0][0], zoom)
            cells = {"megapixels": f"{photo.size / 3e6:.1f}"}
            for method in ("spectral", "kmeans"):
                timing = time_call(partial(_segment_photo, photo, method, device), repeats=2)
                peak = measure_peak_memory(_segment_photo, photo, method, device)
                cells[method] = f"{format_seconds(timing.seconds)}, {peak / 1e9:.2f} GB"
            table.add_row(cells)
