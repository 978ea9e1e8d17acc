"""A file that is corrupt, not a model, or from a newer release raises a specific error."""

import io
import json
import pickle
import tracemalloc
import zipfile

import numpy as np
import pytest

from gpucluster import KMeans, load
from tests.saved_models import MODEL_DIRECTORY, behavior

FILES = {path.stem: path for path in sorted(MODEL_DIRECTORY.glob("version-1/*.model"))}
ROWS = np.array([[0.5, 0.0], [6.0, 1.0], [1.0, 8.0]])
ERROR_PHRASES = ("is damaged or incomplete", "is not a gpucluster model", "is from a newer release")


def read_members(name):
    with zipfile.ZipFile(FILES[name]) as file:
        members = {member: file.read(member) for member in file.namelist()}
    return json.loads(members.pop("model.json")), members


def build_archive(document, members, compression=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as file:
        for member, content in {"model.json": json.dumps(document), **members}.items():
            file.writestr(member, content)
    return stream.getvalue()


def encode_npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


@pytest.fixture
def load_bytes(tmp_path):
    def write_and_load(content):
        (tmp_path / "file").write_bytes(content)
        return load(tmp_path / "file")

    return write_and_load


def test_other_files_are_not_models(load_bytes, tmp_path):
    arrays = io.BytesIO()
    np.savez(arrays, X=ROWS)
    others = (
        b"",
        b"a,b\n1,2\n",
        pickle.dumps(KMeans()),
        arrays.getvalue(),
        build_archive({"a": 1}, {}),
    )
    for content in others:
        with pytest.raises(ValueError, match="is not a gpucluster model"):
            load_bytes(content)
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "absent")


def test_truncated_file_is_reported_as_incomplete(load_bytes):
    content = FILES["kmeans"].read_bytes()
    for length in [*range(40, len(content), 37), len(content) - 1]:
        with pytest.raises(ValueError, match="damaged or incomplete"):
            load_bytes(content[:length])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "format version 2"),
        ({"kind": "dbscan"}, "kind of model 'dbscan'"),
        ({"parameters": {"warp": 9}}, "parameter 'warp'"),
        ({"fitted": {"warp": 9}}, "field 'warp'"),
    ],
)
def test_a_newer_file_asks_for_an_upgrade(change, message, load_bytes):
    document, members = read_members("kmeans")
    with pytest.raises(ValueError, match=f"newer release.*{message}. Upgrade"):
        load_bytes(build_archive(document | change, members))


def test_absent_parameters_take_their_defaults(load_bytes):
    document, members = read_members("kmeans")
    model = load_bytes(build_archive(document | {"parameters": {"n_clusters": 3}}, members))
    assert model.get_params() == KMeans(3).get_params()


@pytest.mark.parametrize(
    ("name", "member", "change", "message"),
    [
        ("kmeans", "fitted/centres", lambda a: a.astype(object), "holds object"),
        ("kmeans", "fitted/centres", lambda a: a * np.nan, "finite"),
        ("kmeans", "fitted/centres", lambda a: a[:, :1], "has shape"),
        ("kmeans", "fitted/centres", lambda a: a[:0], "has shape"),
        ("table", "table/scale", lambda a: a * 0, "positive scale"),
        ("spectral-clustering", "fitted/node_labels", lambda a: a[1:], "has shape"),
        ("spectral-embedding", "fitted/node_points", lambda a: a[:, :1], "model's features"),
        ("spectral-embedding", "fitted/affinity_matrix/indices", lambda a: a + 1, "CSR"),
        ("spectral-embedding", "fitted/affinity_matrix/indptr", lambda a: a[::-1], "CSR"),
    ],
)
def test_inconsistent_arrays_are_rejected(name, member, change, message, load_bytes):
    document, members = read_members(name)
    members[f"{member}.npy"] = encode_npy(change(np.load(io.BytesIO(members[f"{member}.npy"]))))
    with pytest.raises(ValueError, match=f"damaged.*{message}"):
        load_bytes(build_archive(document, members))


def test_false_sizes_allocate_nothing(load_bytes):
    document, members = read_members("kmeans")
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (2**27, 2)}
    )
    oversized = bytearray(FILES["kmeans"].read_bytes())
    sizes = oversized.index(b"PK\x01\x02") + 20  # in the directory's first entry
    oversized[sizes : sizes + 8] = 2 * (2**31).to_bytes(4, "little")
    files = {
        "values that it declares": build_archive(
            document, members | {"fitted/centres.npy": header.getvalue() + bytes(48)}
        ),
        "more bytes than the file has": bytes(oversized),
        "compressed": build_archive(document, members, zipfile.ZIP_DEFLATED),
    }
    tracemalloc.start()
    try:
        for message, content in files.items():
            with pytest.raises(ValueError, match=message):
                load_bytes(content)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", FILES)
def test_mutated_bytes_are_rejected_or_have_no_effect(name, load_bytes):
    rng, content = np.random.default_rng(0), np.fromfile(FILES[name], np.uint8)
    expected, directory = behavior(load(FILES[name]), ROWS), bytes(content).index(b"PK\x01\x02")
    for start in [0, directory] * 60:
        damaged = content.copy()
        damaged[rng.integers(start, len(content), 2)] = rng.integers(256, size=2)
        try:
            model = load_bytes(bytes(damaged))
        except ValueError as error:
            assert any(phrase in str(error) for phrase in ERROR_PHRASES)
        else:
            np.testing.assert_equal(behavior(model, ROWS), expected)


def apply_model(model):
    if hasattr(model, "n_classes_"):  # the rows are the feature grid of a one-row image
        return behavior(model, ROWS)["predict"][0]
    return (getattr(model, "predict", None) or model.transform)(ROWS)


def iter_json_slots(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from iter_json_slots(node[key])


@pytest.mark.parametrize("name", FILES)
def test_mutated_document_gives_a_model_or_a_specific_error(name, load_bytes):
    rng = np.random.default_rng(0)
    values = [None, True, -1, 0, 10**400, 0.5, "x", [], [[1], 2], {}, {"float": "nan"}]
    values += [{"function": "f"}, {"dict": {}}, {"array": "model.json"}]
    for _ in range(120):
        document, members = read_members(name)
        slots = list(iter_json_slots(document))
        node, key = slots[rng.integers(len(slots))]
        node[key] = values[rng.integers(len(values))]
        if rng.random() < 0.2:
            del node[key]
        try:
            model = load_bytes(build_archive(document, members))
        except ValueError as error:
            assert any(phrase in str(error) for phrase in ERROR_PHRASES)
            continue
        try:
            assert len(apply_model(model)) == len(ROWS)
        except ValueError as error:  # some parameters are checked when they are used
            assert key in str(error)
