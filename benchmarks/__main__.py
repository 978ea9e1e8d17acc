"""Time gpucluster against the installed baselines, and print speedups with quality scores."""

import argparse
import os
import platform
import sys
from contextlib import suppress
from functools import partial
from importlib import import_module, metadata
from pathlib import Path

import threadpoolctl

from benchmarks import (
    commands,
    hierarchical,
    images,
    kmeans,
    kmeans_batch,
    large,
    methods,
    minibatch,
    neighbors,
    networks,
    resources,
    segmentation,
    selection,
    shared_classes,
    size_limits,
    spectral,
)
from benchmarks.api_sweep import growth, speedups
from benchmarks.datasets import DataSource
from benchmarks.spectral_quality import suites as spectral_quality

SUITES = {
    "lloyd": kmeans.benchmark_lloyd,
    "hard": partial(kmeans.benchmark_lloyd, cases=kmeans.HARD_CASES),
    "default": kmeans.benchmark_default_fit,
    "many-clusters": kmeans.benchmark_cluster_counts,
    "large-k": partial(kmeans.benchmark_cluster_counts, cases=kmeans.LARGE_K_CASES),
    "batches": kmeans_batch.benchmark_batches,
    "clusters": kmeans.benchmark_cluster_recovery,
    "limits": size_limits.benchmark_against_peer,
    "limits-overhead": size_limits.benchmark_overhead,
    "silhouette": selection.benchmark_silhouettes,
    "select": selection.benchmark_select_k,
    "memory": resources.benchmark_memory,
    "scaling": resources.benchmark_scaling,
    "start": resources.benchmark_cold_start,
    "commands": commands.benchmark_commands,
    "hierarchical": hierarchical.benchmark_superkmeans,
    "hierarchical-faiss": hierarchical.benchmark_faiss,
    "hierarchical-scaling": hierarchical.benchmark_scaling,
    "minibatch": minibatch.benchmark_default_fit,
    "stream": minibatch.benchmark_partial_fit,
    "sparse": methods.benchmark_sparse_fits,
    "methods": methods.benchmark_inference,
    "spectral": spectral.benchmark_default_fit,
    "neighbours": neighbors.benchmark_search,
    "spectral-k": spectral.benchmark_cluster_counts,
    "rbf": spectral.benchmark_large_kernels,
    "pipeline": spectral.benchmark_faiss_pipeline,
    "moons": spectral.benchmark_scaling,
    "predict": spectral.benchmark_predict,
    "shapes": spectral.benchmark_shape_sets,
    "quality": spectral_quality.benchmark_quality,
    "sweep": spectral_quality.benchmark_sweep,
    "ablation": spectral_quality.benchmark_ablation,
    "networks": networks.benchmark_labeled_networks,
    "communities": networks.benchmark_communities,
    "dblp": networks.benchmark_dblp,
    "corners": speedups.benchmark_api_speedups,
    "growth": growth.benchmark_api_growth,
    "axes": growth.benchmark_axis_growth,
    "file": large.benchmark_streaming,
    "dask": large.benchmark_dask,
    "representatives": large.benchmark_landmarks,
    "superpixels": images.benchmark_superpixels,
    "quantize": images.benchmark_quantization,
    "segment": segmentation.benchmark_quality,
    "segment-features": segmentation.benchmark_features,
    "classes": shared_classes.benchmark_shared_classes,
    "image-growth": shared_classes.benchmark_growth,
    "megapixels": segmentation.benchmark_scaling,
}
# Imported on use, because they need the test extra.
COMMANDS = {"gpu-counts": "benchmarks.gpu_counts", "hashes": "benchmarks.hashes"}
PACKAGES = ["gpucluster", "numpy", "numba", "scikit-learn", "scikit-learn-intelex", "faiss-cpu",
            "superkmeans", "pyamg", "scikit-image"]  # fmt: skip


def print_environment():
    versions = []
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    kernels = {pool.get("architecture") for pool in threadpoolctl.threadpool_info()} - {None}
    print(f"{platform.machine()}, {os.cpu_count()} cores, BLAS kernels: {', '.join(kernels)}")
    print(", ".join(versions))


def main():
    if sys.argv[1:] and sys.argv[1] in COMMANDS:
        return import_module(COMMANDS[sys.argv[1]]).main(sys.argv[2:])
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog=f"The commands {' and '.join(COMMANDS)} each have their own --help.",
    )
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; all by default")
    parser.add_argument(
        "--data", type=Path, help="a directory with mnist.npz and other public sets"
    )
    parser.add_argument("--only", default="", help="run only the cases whose name contains this")
    parser.add_argument("--device", default="cpu", help="where gpucluster computes")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")
    print_environment()
    source = DataSource(options.data, options.only)
    for name in options.suites or SUITES:
        SUITES[name](source, options.device)
    if source.skipped:
        print("\nSkipped:", *sorted(source.skipped), sep="\n- ")


if __name__ == "__main__":
    sys.exit(main())
