"""Classes shared across images: quality against ncut-pytorch, and growth in images and channels.

`features/camvid.npz` holds a (rows, columns, 384) grid of DINOv2-small patch tokens for each frame.
"""

import tracemalloc
from functools import partial
from itertools import cycle, islice

import numpy as np

from benchmarks.harness import (
    GPUCLUSTER,
    compute_speedup,
    import_optional,
    run_benchmark,
    time_call,
)
from benchmarks.table import Table, format_seconds
from gpucluster import image, metrics
from gpucluster._backends.selection import CPU
from gpucluster._image.shared_classes import RegionSample, fit_class_model

CLASS_COUNT = VOID = 11
VOTE_REGION_COUNT, SEEDS = 100, range(3)
PEER = "ncut-pytorch"
# The constants were chosen on the even frames.
EVEN, ODD, ALL = slice(0, None, 2), slice(1, None, 2), slice(None)


def _load_camvid(source):
    paths = sorted(source.get_path("camvid").glob("*.jpg"))
    with np.load(source.get_path("features/camvid.npz")) as archive:
        grids = [archive[path.stem] for path in paths]
    references = [np.load(path.with_suffix(".npz"))["classes"] for path in paths]
    return list(map(image.read, paths)), grids, references


def _score_frames(labels, references):
    return 100 * metrics.matched_iou_score(labels, references, ignore_label=VOID, device="cpu")


def _cluster_regions(descriptors, fitted=ALL, labeled=ALL, method="spectral", seed=0):
    """Run the stages of `ImageSegmenter` that follow the division of each image into regions."""
    rng = np.random.default_rng(seed)
    sample = RegionSample(CLASS_COUNT, rng)
    for frame in descriptors[fitted]:
        sample.add_image(frame.parents)
    with CPU.activate():
        model = fit_class_model(CPU, sample.collect_rows(), CLASS_COUNT, method, True, rng)
        return [model.label_regions(CPU, frame) for frame in descriptors[labeled]]


def _cluster_patches(grids, device):
    import torch
    from ncut_pytorch import kway_ncut, ncut_fn

    torch.manual_seed(0)
    tokens = torch.from_numpy(np.stack(grids)).float()
    vectors, _ = ncut_fn(
        torch.nn.functional.normalize(tokens.flatten(0, 2)), CLASS_COUNT, device=device
    )
    return kway_ncut(vectors, device=device).argmax(1).reshape(tokens.shape[:3]).cpu().numpy()


def _vote_in_regions(patch_labels, regions):
    rows, columns = (
        (2 * np.arange(length) + 1) * count // (2 * length)
        for length, count in zip(regions.shape, patch_labels.shape, strict=True)
    )
    pairs = regions * CLASS_COUNT + patch_labels[rows[:, None], columns]
    votes = np.bincount(pairs.ravel(), minlength=(regions.max() + 1) * CLASS_COUNT)
    return votes.reshape(-1, CLASS_COUNT).argmax(axis=1)[regions]


def benchmark_shared_classes(source, device):
    for _, (frames, grids, references) in source.load_cases({"CamVid": _load_camvid}):
        model = image.ImageSegmenter(CLASS_COUNT, device=device)
        described = list(model._describe_images(frames, grids, None, is_fit=True))
        descriptors = [frame.descriptors for frame in described]

        def score_regions(labels, labeled=ALL, described=described, references=references):
            pairs = zip(labels, described[labeled], strict=True)
            return _score_frames([x[frame.regions] for x, frame in pairs], references[labeled])

        table = Table(f"CamVid, {CLASS_COUNT} classes: matched mIoU, mean of {len(SEEDS)} seeds")
        splits = {
            "all": (ALL, ALL),
            "even, fitted": (EVEN, EVEN),
            "even, predicted": (ODD, EVEN),
            "odd, fitted": (ODD, ODD),
            "odd, predicted": (EVEN, ODD),
        }
        for method in ("spectral", "kmeans"):
            cells = {"method": method}
            for name, split in splits.items():
                results = (_cluster_regions(descriptors, *split, method, seed) for seed in SEEDS)
                cells[name] = f"{np.mean([score_regions(x, split[1]) for x in results]):.1f}"
            table.add_row(cells)
        if import_optional("ncut_pytorch") is None:
            source.skipped.add(f"CamVid against {PEER}: needs {PEER}")
        else:
            _compare_with_peer(frames, grids, references, descriptors, device)


def _compare_with_peer(frames, grids, references, descriptors, device):
    """The peer labels patches. For pixels, these vote in regions that `segment` finds."""
    table = Table(f"CamVid, all frames (gpucluster / {PEER} with a vote in our regions)")
    clustering = run_benchmark({
        GPUCLUSTER: partial(_cluster_regions, descriptors),
        PEER: partial(_cluster_patches, grids, device),
    })  # fmt: skip

    def vote_in_frames():
        return [
            _vote_in_regions(
                x, image.segment(frame, VOTE_REGION_COUNT, features=grid, device=device)
            )
            for frame, grid, x in zip(frames, grids, clustering[PEER].result, strict=True)
        ]

    model = image.ImageSegmenter(CLASS_COUNT, device=device)
    calls = {GPUCLUSTER: partial(model.fit_predict, frames, features=grids), PEER: vote_in_frames}
    total = run_benchmark(calls, repeats=1, warm_up=False)
    total[PEER].seconds += clustering[PEER].seconds
    scores = " / ".join(f"{_score_frames(x.result, references):.1f}" for x in total.values())
    for stage, timings in (("clustering", clustering), ("to pixel labels", total)):
        times = " / ".join(format_seconds(timing.seconds) for timing in timings.values())
        table.add_row({"stage": stage, "time": times, "mIoU": scores}, compute_speedup(timings))


def _make_growth_calls(device):
    """Return, for each axis, its smaller size and a function that prepares a call of a size."""
    rng = np.random.default_rng(0)
    classes = rng.integers(6, size=(8, 8, 8))
    pixel_classes = classes.repeat(12, axis=1).repeat(12, axis=2)

    def make_values(labels, depth):
        values = rng.random((6, depth), np.float32)[labels]
        return values + 0.2 * rng.random(values.shape, np.float32)

    photos = list(make_values(pixel_classes, 3))
    model = image.ImageSegmenter(6, device=device)

    def prepare_images(method, count):
        grids = list(make_values(classes, 384))
        return lambda: method(islice(cycle(photos), count), features=islice(cycle(grids), count))

    def prepare_features(depth):
        return partial(model.fit_predict, photos, features=make_values(classes, depth))

    def prepare_channels(depth):
        pixels = make_values(pixel_classes[0], depth)
        return partial(image.segment, pixels, channel_axis=2, device=device)

    return {
        "fit: images": (15, partial(prepare_images, model.fit)),
        "fit_predict: images": (15, partial(prepare_images, model.fit_predict)),
        "fit_predict: feature length": (400, prepare_features),
        "segment: channels": (300, prepare_channels),
    }


def _trace_peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def benchmark_growth(source, device):
    table = Table("Images: cost of ten times the size (linear is 10)")
    for name, (size, prepare) in _make_growth_calls(device).items():
        if source.only.lower() in name.lower():
            calls = [prepare(size), prepare(10 * size)]
            calls[0]()
            small, large = (time_call(call, repeats=1, warm_up=False).seconds for call in calls)
            peaks = list(map(_trace_peak_bytes, calls))
            cells = {"time": f"{large / small:.1f}", "host memory": f"{peaks[1] / peaks[0]:.1f}"}
            table.add_row({"call": name, "size": f"{size} to {10 * size}", **cells})
