"""Saving and loading models."""

import os
import reprlib
from collections.abc import Collection, Iterable
from typing import Any, BinaryIO

import numpy as np
from sklearn.utils.validation import check_is_fitted

import gpucluster
from gpucluster._estimators.scaling import Scaling
from gpucluster._estimators.table_model import TableModel
from gpucluster._io.atomic_write import write_atomically
from gpucluster._io.errors import DECODE_ERRORS
from gpucluster._io.models import archive, schema
from gpucluster._io.models.fields import Field
from gpucluster._io.models.json_codec import decode_value, encode_value
from gpucluster._validation.arrays import to_host_array


class NotAModelError(Exception):
    """The file is not a model file."""


class NewerFormatError(Exception):
    """The file has a version, kind, parameter or field that this release does not define."""


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to ``path``, atomically, as arrays and JSON.

    The file contains no code, needs no GPU, and loads in every later release. A parameter that
    is a random generator is saved as None, and one that is a function as its name only.

    Examples
    --------
    >>> import tempfile
    >>> from gpucluster import KMeans, load, save
    >>> model = KMeans(2, init=[[0], [9]]).fit([[0], [1], [8], [9]])
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     save(model, f"{directory}/clusters.model")
    ...     load(f"{directory}/clusters.model").predict([[7], [2]]).tolist()
    [1, 0]
    """
    with write_atomically(path) as (file,):
        assert file is not None
        write_model(model, file)


def write_model(model: Any, file: BinaryIO) -> None:
    estimator = model.estimator if isinstance(model, TableModel) else model
    kind = _get_model_kind(estimator)
    check_is_fitted(estimator)
    estimator._validate_parameters()
    fields = schema.SCHEMAS[kind].fields
    names = vars(estimator).keys() & {field.attribute for field in fields}
    attributes = {name: estimator._get_attribute(name) for name in names}
    sections = {
        "parameters": estimator.get_params(deep=False),
        "fitted": _serialize_fields(fields, attributes),
    }
    if isinstance(model, TableModel):
        scaling = {"kind": "none"} if model.scaling.kind == "none" else vars(model.scaling)
        sections["table"] = _serialize_fields(schema.TABLE, {"columns": model.columns, **scaling})
    try:
        schema.validate_model(schema.SCHEMAS[kind], sections["fitted"], sections.get("table"))
    except ValueError as error:
        raise ValueError(f"The model cannot be saved, because {error}. Fit it again.") from error
    arrays: dict[str, np.ndarray] = {}
    document: dict[str, Any] = {"format": schema.FORMAT, "version": schema.VERSION}
    document |= {"written_by": gpucluster.__version__, "kind": kind}
    for name, values in sections.items():
        document[name] = {key: encode_value(values[key], f"{name}/{key}", arrays) for key in values}
    archive.write_archive(file, document, arrays)


def _get_model_kind(estimator: Any) -> str:
    for kind, entry in schema.SCHEMAS.items():
        if type(estimator) is entry.estimator:
            return kind
    names = ", ".join(entry.estimator.__name__ for entry in schema.SCHEMAS.values())
    raise TypeError(
        f"save(model, path) takes gpucluster's {names} or TableModel, not "
        f"{type(estimator).__module__}.{type(estimator).__name__}. For a pipeline or a subclass, "
        "use pickle or joblib."
    )


def _serialize_fields(fields: Iterable[Field], attributes: dict[str, Any]) -> dict[str, Any]:
    return {
        field.name: field.type.serialize(to_host_array(attributes[field.attribute]))
        for field in fields
        if attributes.get(field.attribute) is not None
    }


def _deserialize_fields(fields: Collection[Field], values: dict[str, Any]) -> dict[str, Any]:
    defaults = {field.attribute: None for field in fields if field.if_absent == "None"}
    present = [field for field in fields if field.name in values]
    return defaults | {f.attribute: f.type.deserialize(values[f.name]) for f in present}


def load(path: str | os.PathLike[str]) -> Any:
    """Return the model that `save` or the command line wrote to ``path``. It runs no code.

    Its arrays are NumPy's or SciPy's, wherever it was fitted. A file that is damaged, of another
    kind, or from a newer release raises ValueError.
    """
    with open(path, "rb") as file:
        try:
            model = _read_model(file)
        except NewerFormatError as error:
            raise ValueError(
                f"{path} is from a newer release: {error}. Upgrade gpucluster, which is at "
                f"{gpucluster.__version__}."
            ) from None
        except NotAModelError:
            raise ValueError(
                f"{path} is not a gpucluster model. Pass a file that gpucluster.save or the "
                "--save option wrote."
            ) from None
        except DECODE_ERRORS as error:
            raise ValueError(
                f"{path} is damaged or incomplete: {error}. Copy it or save it again."
            ) from error
    (model.estimator if isinstance(model, TableModel) else model)._reset_unavailable_device()
    return model


def _open_archive(file: BinaryIO) -> tuple[archive.ArchiveReader, dict[str, Any]]:
    try:
        reader = archive.ArchiveReader(file)
        document = reader.read_document()
    except DECODE_ERRORS:
        if archive.has_model_signature(file):
            raise
        raise NotAModelError from None
    match document:
        case {"format": schema.FORMAT, "version": int(version)} if version > schema.VERSION:
            raise NewerFormatError(f"it has format version {version}")
        case {"format": schema.FORMAT, "version": schema.VERSION, "kind": str(kind)}:
            _validate_known_names("kind of model", [kind], schema.SCHEMAS)
            return reader, document
        case {"format": schema.FORMAT}:
            raise ValueError("its version or its kind is missing")
    raise NotAModelError


def _validate_known_names(category: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise NewerFormatError(f"it has the unknown {category} {reprlib.repr(name)}")


def _read_model(file: BinaryIO) -> Any:
    reader, document = _open_archive(file)

    def read_section(section: str, category: str, known: Collection[str]) -> dict[str, Any]:
        if not isinstance(values := document.get(section), dict):
            raise ValueError(f"the section {section!r} is missing")
        _validate_known_names(category, values, known)
        return {name: decode_value(values[name], name, reader.read_array) for name in values}

    model_schema = schema.SCHEMAS[document["kind"]]
    estimator_class, fields = model_schema.estimator, model_schema.fields
    defaults = estimator_class().get_params(deep=False)
    estimator = estimator_class(**read_section("parameters", "parameter", defaults))
    estimator._validate_parameters()
    fitted, table = read_section("fitted", "field", [field.name for field in fields]), None
    if "table" in document:
        table = read_section("table", "field", [field.name for field in schema.TABLE])
    schema.validate_model(model_schema, fitted, table)
    for attribute, value in _deserialize_fields(fields, fitted).items():
        setattr(estimator, attribute, value)
    if table is None:
        return estimator
    attributes = _deserialize_fields(schema.TABLE, table)
    return TableModel(estimator, attributes.pop("columns"), Scaling(**attributes))
