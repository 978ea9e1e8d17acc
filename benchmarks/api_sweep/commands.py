"""The commands end to end, against equivalent scripts."""

import compileall
import pickle
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import gpucluster
from benchmarks import commands
from benchmarks.api_sweep import files, kmeans
from benchmarks.api_sweep.calls import CallRegistry

command_calls = CallRegistry()
PROCESS = {"is_process": True, "has_dtype": False}
CITY_COUNT = 3000
SPECTRAL = """
import pandas as pd
from sklearn.cluster import SpectralClustering
from sklearn.preprocessing import StandardScaler
source, target, k = sys.argv[1:]
table = pd.read_csv(source)
model = SpectralClustering(
    int(k), affinity="nearest_neighbors", n_neighbors=15, n_jobs=-1, random_state=0,
    eigen_solver="arpack" if len(table) < 2000 else "lobpcg",
)
table["cluster"] = model.fit_predict(StandardScaler().fit_transform(table))
table.to_csv(target, index=False)
"""
PREDICT = """
import pickle
import pandas as pd
model, source, target = sys.argv[1:]
table = pd.read_csv(source)
table["cluster"] = pickle.loads(pathlib.Path(model).read_bytes()).predict(table)
table.to_csv(target, index=False)
"""
EXPLAIN = """
import pandas as pd
from matplotlib.figure import Figure
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler
source, target, plot_path, k = sys.argv[1:]
table = pd.read_csv(source)
numbers, texts = table.select_dtypes("number"), table.select_dtypes(exclude="number")
X = StandardScaler().fit_transform(numbers)
model = KMeans(int(k), random_state=0).fit(X)
labels = model.labels_
means = numbers.groupby(labels).mean()
print(means, *(texts[name].groupby(labels).value_counts() for name in texts), file=sys.stderr)
left, right = (figure := Figure((12.8, 4.8), layout="constrained")).subplots(1, 2)
left.scatter(*PCA(2).fit_transform(X[:20_000]).T, c=labels[:20_000], s=4)
figure.colorbar(right.imshow((means - numbers.mean()) / numbers.std(), aspect="auto"))
figure.savefig(plot_path, dpi=150)
table.assign(cluster=labels, distance=model.transform(X).min(axis=1)).to_csv(target, index=False)
"""
SEGMENT = """
from skimage import io, segmentation
source, target = sys.argv[1:]
labels = segmentation.felzenszwalb(io.imread(source), 500, 0.8, 100)
io.imsave(target, labels.astype("uint16"), check_contrast=False)
"""
QUANTIZE = """
from skimage import io
from sklearn.cluster import KMeans
source, target = sys.argv[1:]
photo = io.imread(source)
model = KMeans(16, random_state=0).fit(photo.reshape(-1, 3))
palette = model.cluster_centers_.round().astype("uint8")
io.imsave(target, palette[model.labels_].reshape(photo.shape))
"""


@cache
def _compile_bytecode():
    """Installed baselines have bytecode, which a checkout may lack."""
    compileall.compile_dir(Path(gpucluster.__file__).parent, quiet=2)


def _make_command(case, *arguments):
    _compile_bytecode()
    return partial(commands.run_program, commands.COMMAND, *arguments, "--device", case.device)


def _write_table(case, kind, n_rows):
    path, table = case.directory / f"{n_rows}.{kind}", pa.table(case.frame[:n_rows])
    if kind == "parquet":
        pq.write_table(table, path)
    else:
        pyarrow.csv.write_csv(pa.table(case.frame[:n_rows].round(5)), path)
    return path


@command_calls.register("command kmeans, CSV", "csv", **PROCESS)
@command_calls.register("command kmeans, Parquet", "parquet", is_process=True)
def _prepare_kmeans(case, kind):
    source = case.get_cached(_write_table, kind, len(case.X))
    target = case.directory / f"out.{kind}"
    yield _make_command(case, "kmeans", source, "-k", case.k, "-o", target)
    yield partial(commands.run_program, commands.SCRIPT, source, target, case.k)


@command_calls.register("command kmeans, text columns, --distances, --plot", **PROCESS)
def _prepare_explained_kmeans(case):
    source, target, plot_path = (case.directory / name for name in ("text.csv", "o.csv", "o.png"))
    texts = {
        name: np.strings.add(name, codes.astype(str))
        for name, codes in (("kind", case.truth), ("city", np.arange(len(case.X)) % CITY_COUNT))
    }
    pyarrow.csv.write_csv(pa.table(case.frame.round(5).assign(**texts)), source)
    options = "-o", target, "--distances", "--plot", plot_path
    yield _make_command(case, "kmeans", source, "-k", case.k, *options)
    yield partial(commands.run_program, EXPLAIN, source, target, plot_path, case.k)


@command_calls.register("command spectral", time="n log n", **PROCESS)
def _prepare_spectral(case):
    source = case.get_cached(_write_table, "csv", len(case.points))
    target = case.directory / "out.csv"
    yield _make_command(case, "spectral", source, "-k", case.k, "-o", target)
    yield partial(commands.run_program, SPECTRAL, source, target, case.k)


@command_calls.register("command predict", **PROCESS)
def _prepare_predict(case):
    source, target = case.get_cached(_write_table, "csv", len(case.X)), case.directory / "out.csv"
    model_path, pickle_path = case.directory / "table.model", case.directory / "table.pickle"
    gpucluster.save(case.get_cached(kmeans.fit_table_model), model_path)
    yield _make_command(case, "predict", model_path, source, "-o", target)
    pickle_path.write_bytes(pickle.dumps(case.get_cached(kmeans.fit_pipeline)))
    yield partial(commands.run_program, PREDICT, pickle_path, source, target)


@command_calls.register("command segment", SEGMENT, "segment", time="n log n", **PROCESS)
@command_calls.register("command quantize", QUANTIZE, "quantize", "-k", 16, **PROCESS)
def _prepare_image_command(case, script, *arguments):
    source, target = case.get_cached(files.write_photo, "photo.png"), case.directory / "out.png"
    yield _make_command(case, *arguments, source, "-o", target)
    yield partial(commands.run_program, script, source, target)
