"""Fuzzing: a corrupt file gives a valid result, or a ValueError that names the file."""

import errno
import gzip
import io
import lzma

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
from PIL import Image

from gpucluster import graph, image
from gpucluster._io.allocator import MatrixAllocator
from gpucluster._io.arrays import read_matrix
from gpucluster._io.delimited_text.dialect import Dialect
from gpucluster._io.tables.writers import LabeledTable
from gpucluster.cli.options import Arguments
from gpucluster.cli.table_input import read_input
from gpucluster.cli.table_output import write_stream

N_MUTATIONS = 150
EDGES = "".join(f"n{i},n{i * 3 % 7},{i}.5\n" for i in range(7))
ENTRIES = "".join(f"{i + 2} {i // 2 + 1} {i}.5\n" for i in range(6))
GRAPHS = {
    "header.csv": f'# roads\nsource,target,weight\n"a, b",é,1e3\n{EDGES}'.encode(),
    "spaces.txt": EDGES.replace(",", " ").encode(),
    "numbers.tsv": b"# pairs\n" + b"".join(b"%d\t%d\n" % (i, i * 5 % 11) for i in range(12)),
    "european.csv": EDGES.replace(",", ";").replace(".", ",").replace("\n", "\r\n").encode(),
    "compressed.csv.gz": gzip.compress(EDGES.encode(), mtime=0),
    "compressed.csv.xz": lzma.compress(EDGES.encode()),
    "sparse.mtx": f"%%MatrixMarket matrix coordinate real symmetric\n7 7 6\n{ENTRIES}".encode(),
    "dense.mtx": b"%%MatrixMarket matrix array integer general\n%\n2 2\n0\n1\n2\n0\n",
}
IMAGES = {
    "png": {}, "jpeg": {}, "tiff": {"compression": "tiff_lzw"}, "bmp": {}, "gif": {}, "webp": {},
    "ppm": {},
}  # fmt: skip
# Characters that are significant in a text file, and extreme values of a binary field.
TOKENS = [*(bytes([c]) for c in b'\n\r\t ,;"#%-.e09'), b"nan", b"9" * 20, b"\0" * 4, b"\xff" * 4]


def mutate_bytes(data, rng):
    for _ in range(rng.integers(1, 4)):
        offset = int(len(data) * rng.random() ** 2)  # headers come first, and matter most
        head, tail, token = data[:offset], data[offset:], TOKENS[rng.integers(len(TOKENS))]
        data = [
            head + rng.bytes(1) + tail[1:],
            head + token + tail[len(token) :],
            head + token + tail,
            head + tail[rng.integers(1, 9) :],
            data[: len(data) - offset],
        ][rng.integers(5)]
    return data


def read_mutations(read, path, data, n_mutations=N_MUTATIONS):
    """Return the result of `read` for the intact file, and for each mutation that it accepts."""
    rng = np.random.default_rng(0)
    path.write_bytes(data)
    results = [read(path)]
    for _ in range(n_mutations):
        path.write_bytes(content := mutate_bytes(data, rng))
        try:
            results.append(read(path))
        except ValueError as error:
            assert path.name in str(error), content
    assert len(results) <= n_mutations
    return results


@pytest.mark.parametrize("name", GRAPHS)
def test_graph_files(tmp_path, name):
    for A, nodes in read_mutations(graph.read, tmp_path / name, GRAPHS[name]):
        assert A.shape == (len(set(nodes)), len(nodes))
        assert ((A.data > 0) & np.isfinite(A.data)).all()
        assert (A != A.T).nnz == 0 and not A.diagonal().any()


@pytest.mark.parametrize("name", ["header.csv", "spaces.txt", "numbers.tsv"])
def test_block_parser_matches_line_parser(tmp_path, monkeypatch, name):
    def read_or_get_error(path):
        try:
            network = graph.read(path)
        except ValueError as error:
            return str(error)
        return network.nodes, list(network.adjacency.todok().items()), repr(network)

    rng, path = np.random.default_rng(1), tmp_path / name
    for _ in range(N_MUTATIONS // 2):
        path.write_bytes(content := mutate_bytes(GRAPHS[name], rng))
        with monkeypatch.context() as patch:
            patch.setattr(Dialect, "parse_block", lambda *_: None)
            expected = read_or_get_error(path)
        assert read_or_get_error(path) == expected, content


@pytest.mark.filterwarnings("ignore:.*may be damaged")
@pytest.mark.parametrize("image_format", IMAGES)
def test_image_files(tmp_path, image_format):
    pixels, file = np.random.default_rng(0).integers(256, size=(9, 11, 3), dtype="u1"), io.BytesIO()
    Image.fromarray(pixels).save(file, image_format, **IMAGES[image_format])
    path = tmp_path / f"image.{image_format}"
    expected, *others = read_mutations(
        lambda p: image.read(p, max_pixels=10**6), path, file.getvalue()
    )
    for result in others:
        assert result.ndim in (2, 3) and result.size and result.dtype.kind in "uif"
        if image_format == "png":  # which has checksums
            np.testing.assert_array_equal(result, expected)


def make_table_file(name):
    file, values = io.BytesIO(), np.random.default_rng(0).normal(size=(6, 2)).round(2)
    text = "name,x,y\n" + "".join(f'"é, {i}",{x},{y}\n' for i, (x, y) in enumerate(values))
    table = pa.table({"name": list("aabbcc"), "x": values[:, 0], "y": values[:, 1]})
    {
        "plain.csv": lambda: file.write(text.encode()),
        "european.csv": lambda: file.write(text.replace(",", ";").replace(".", ",").encode()),
        "compressed.csv.gz": lambda: file.write(gzip.compress(text.encode(), mtime=0)),
        "table.parquet": lambda: pq.write_table(table, file),
        "array.npy": lambda: np.save(file, values),
        "compressed.npz": lambda: np.savez_compressed(file, X=values),
        "sparse.npz": lambda: sp.save_npz(file, sp.csr_matrix(values), compressed=False),
    }[name]()
    return file.getvalue()


def read_and_write_back(path):
    source = read_input(Arguments(path), MatrixAllocator())
    labels = np.zeros(len(source.features.is_complete), np.int32)
    write_stream(LabeledTable(source.table, labels, (), lambda _: None), io.BytesIO())
    return source.features


TABLES = (
    "plain.csv european.csv compressed.csv.gz table.parquet array.npy compressed.npz sparse.npz"
)


@pytest.mark.parametrize("name", TABLES.split())
def test_tables_and_arrays(tmp_path, name):
    for features in read_mutations(read_and_write_back, tmp_path / name, make_table_file(name), 60):
        assert features.values.shape == (features.is_complete.sum(), len(features.column_names))
        assert np.isfinite(sp.csr_matrix(features.values, dtype=float).data).all()


def test_system_error_is_not_reported_as_corruption(tmp_path, monkeypatch):
    def raise_out_of_memory(*_, **__):
        raise OSError(errno.ENOMEM, "Cannot allocate memory")

    np.save(tmp_path / "rows.npy", np.eye(3))
    monkeypatch.setattr(np, "load", raise_out_of_memory)
    with pytest.raises(OSError, match="Cannot allocate"):
        read_matrix(tmp_path / "rows.npy")
