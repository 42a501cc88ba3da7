"""Model files: a zip archive of one JSON document and NumPy arrays. Nothing in one is run as code."""

import dataclasses
import hashlib
import json
import math
import os
import zipfile
from collections.abc import Iterable
from importlib import import_module
from tokenize import TokenError
from typing import Any

import numpy as np
import scipy.stats

import mercer
from mercer.domains import Box, Grid
from mercer.engine.memory import require_memory
from mercer.engine.parts import Parts
from mercer.io.atomic import atomic_path
from mercer.kernels import Kernel, Learn
from mercer.models.base import Estimator

FORMAT_VERSION = 1
_HEADER, _CHECKSUM = "mercer.json", "checksum"
# What zipfile, json, NumPy and the constructors of kernels and records raise at nonsense.
_DAMAGE = (
    zipfile.BadZipFile, EOFError, OSError, RuntimeError, SyntaxError, TokenError,
    ArithmeticError, AttributeError, LookupError, TypeError, ValueError,
)  # fmt: skip
_PUBLIC = ("kernels", "solvers", "likelihoods")
# The names are part of the format; a class may move, but not be renamed without a migration.
_RECORDS = {
    "Atoms": "spaces.atoms",
    "Census": "models.whole",
    "Check": "solvers.checks",
    "Collection": "objects",
    "ColumnBasis": "linalg.least_squares",
    "Components": "solvers.components",
    "Correlation": "models.linear.correlated",
    "Design": "models.linear.design",
    "Digest": "solvers.vecchia_factor",
    "Eigenfunctions": "fields.eigenfunctions",
    "Estimates": "models.linear.estimates",
    "Extension": "fields.eigenfunctions",
    "Fit": "models.linear.fits",
    "Formula": "models.linear.formula",
    "JointTest": "models.linear.estimates",
    "LeastSquares": "linalg.least_squares",
    "Link": "models.gp.link",
    "MercerFeatures": "fields.eigenfunctions",
    "Observations": "models.observations",
    "Panels": "fields.panels",
    "Parameters": "models.gp.fitting",
    "Parts": "engine.parts",
    "PathFit": "solvers.ridge_path",
    "Primal": "solvers.ridge_path",
    "Raster": "models.cox.covariates",
    "Readings": "models.gp.functional",
    "Region": "solvers.regional",
    "Regional": "solvers.regional",
    "Schema": "inputs",
    "Sites": "solvers.sites",
    "Solution": "solvers.posterior",
    "SolvedFit": "solvers.ridge_solves",
    "Splines": "fields.eigenfunctions",
    "SummedLowRank": "solvers.summed",
    "SupportGroup": "models.svm.base",
    "Territories": "solvers.territories",
    "Trend": "models.trend",
}


def save(model: Estimator, path: str | os.PathLike[str]) -> None:
    """Write a model to one file, whole or not at all.

    Your own kernel classes and named functions are recorded by name alone, and `load` needs them again.
    """
    if not isinstance(model, Estimator):
        raise TypeError(f"save takes one of Mercer's estimators and then a path, not {type(model).__name__}.")
    arrays: list[np.ndarray] = []
    document = {"format": FORMAT_VERSION, "model": _encode(model, arrays)}
    with atomic_path(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(document, indent=1))
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)
        archive.writestr(zipfile.ZipInfo(_CHECKSUM), _checksum(archive))


def load(path: str | os.PathLike[str], supply: Iterable[Any] = ()) -> Any:
    """Read a model that `save` wrote. `supply` lists your own kernel classes, functions and feature maps."""
    supplied: dict[str, Any] = {}
    for one in supply:
        if supplied.setdefault(name := getattr(one, "__name__", type(one).__name__), one) is not one:
            raise ValueError(f"supply has two things named {name}, which a file cannot tell apart.")
    with open(path, "rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            _require_room(archive, path, os.fstat(file.fileno()).st_size)
            document = json.loads(archive.read(_HEADER))
            if document["format"] > FORMAT_VERSION:
                raise _Refusal(f"has format {document['format']}, from a newer Mercer. Upgrade Mercer to open it.")
            if archive.read(_CHECKSUM) != _checksum(archive):
                raise _Refusal("has been altered or damaged since it was saved. Use a copy of the original.")
            model = _decode(document["model"], _arrays(archive), supplied)
            if not isinstance(model, Estimator):
                raise TypeError("The file holds no estimator.")
        except _Refusal as refusal:
            raise ValueError(f"{path} {refusal}") from None
        except _DAMAGE as error:
            raise ValueError(f"{path} is not a Mercer model file, or it is damaged or cut short.") from error
    return model


class _Refusal(Exception):
    """Why a file that can be read cannot be used."""


def _checksum(archive: zipfile.ZipFile) -> bytes:
    """Ties the members together. Each one's own CRC, which reading verifies, would pass after an editor repacked it."""
    members = sorted((one.filename, one.file_size, one.CRC) for one in archive.infolist() if one.filename != _CHECKSUM)
    return hashlib.sha256(json.dumps(members).encode()).hexdigest().encode()


def _require_room(archive: zipfile.ZipFile, path: str | os.PathLike[str], size: int) -> None:
    """Members are stored as they are, so nothing that is read can be larger than the file."""
    members = archive.infolist()
    if any(one.compress_type != zipfile.ZIP_STORED for one in members) and _HEADER in archive.namelist():
        raise _Refusal("has been altered: it was repacked with compression. Use a copy of the original.")
    if sum(max(one.file_size, one.compress_size) for one in members) > size:
        raise zipfile.BadZipFile("The members are larger than the file.")
    require_memory(size, f"The model in {path}", "Open it on a larger machine.")


def _arrays(archive: zipfile.ZipFile) -> dict[int, np.ndarray]:
    arrays = {}
    for number in range(len(archive.namelist()) - 2):
        with archive.open(entry := archive.getinfo(f"{number}.npy")) as member:
            # NumPy would allocate whatever the header asks for, and leave the CRC unread if that is too little.
            np.lib.format.read_magic(member)
            shape, _, dtype = np.lib.format.read_array_header_1_0(member)
            if math.prod(shape) * dtype.itemsize != entry.file_size - member.tell():
                raise ValueError("An array is not of the size that it declares.")
            member.seek(0)
            arrays[number] = np.lib.format.read_array(member, allow_pickle=False)
    return arrays


def _known(name: str) -> Any:
    """The class of Mercer's that has this name in a file."""
    if name in _RECORDS:
        return getattr(import_module(f"mercer.{_RECORDS[name]}"), name)
    homes = (mercer, *(getattr(mercer, package) for package in _PUBLIC))
    found = next((getattr(home, name) for home in homes if name in home.__all__), None)
    return found if isinstance(found, type) else None


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    def each(items: Iterable[Any]) -> list[Any]:
        return [_encode(item, arrays) for item in items]

    def named(fields: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(fields, each(fields.values()), strict=True))

    match value:
        case np.generic():
            return _encode(value.item(), arrays)
        case None | bool() | int() | float() | str():
            return value
        case list() | range():
            return each(value)
        case tuple():
            return {"tuple": each(value)}
        case dict():
            return {"pairs": [each(pair) for pair in value.items()]}
        case np.ndarray(dtype=dtype) if dtype.hasobject:
            return {"objects": each(value.flat), "shape": value.shape}
        case np.ndarray():
            arrays.append(value)
            return {"array": len(arrays) - 1}
        case np.random.Generator():
            return {"generator": _encode(value.bit_generator.state, arrays)}
        case np.random.RandomState():
            return {"random state": _encode(value.get_state(), arrays)}
        case Parts():
            return {"class": "Parts", "fields": {"items": each(value.items)}}
        case _ if hasattr(value, "to_numpy"):
            return _encode(value.to_numpy(), arrays)
    kind = type(value)
    builtin = _known(kind.__name__) is kind
    if isinstance(value, Kernel):
        return {"class" if builtin else "own class": kind.__name__, "fields": named(value.get_params(deep=False))}
    if builtin and isinstance(value, Estimator | Learn | Box | Grid):
        return {
            "class": kind.__name__,
            "fields": named(value.__getstate__() if isinstance(value, Estimator) else vars(value)),
        }
    if builtin and dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"class": kind.__name__, "fields": named(fields)}
    if isinstance(getattr(value, "dist", None), scipy.stats.rv_continuous) and hasattr(scipy.stats, value.dist.name):
        return {"distribution": value.dist.name, "arguments": each(value.args), "fields": named(value.kwds)}
    if callable(value) and getattr(value, "__name__", "").isidentifier():
        return {"function": value.__name__}
    if hasattr(value, "transform") or (callable(value) and not hasattr(value, "__name__")):
        return {"function": kind.__name__}  # a transformer, a network or a basis goes by the name of its class
    raise TypeError(
        f"The model cannot be saved, as it holds {value!r}. A file holds no code: define a function with def, "
        "pass it again in load(path, supply=[...]), and give numbers as plain numbers or arrays."
    )


def _decode(value: Any, arrays: dict[int, np.ndarray], supplied: dict[str, Any]) -> Any:
    def each(items: Iterable[Any]) -> list[Any]:
        return [_decode(item, arrays, supplied) for item in items]

    def own(name: str) -> Any:
        if name not in supplied:
            raise _Refusal(f"uses your own {name}. Open it in Python with mercer.load(path, supply=[{name}]).")
        return supplied[name]

    if not isinstance(value, dict):
        return each(value) if isinstance(value, list) else value
    fields = dict(zip(value.get("fields", {}), each(value.get("fields", {}).values()), strict=True))
    match value:
        case {"tuple": items}:
            return tuple(each(items))
        case {"pairs": pairs}:
            return dict(each(pairs))
        case {"objects": items, "shape": shape}:
            return np.fromiter(each(items), object).reshape(shape)
        case {"array": number}:
            return arrays.pop(number)
        case {"generator": encoded}:
            state = _decode(encoded, arrays, supplied)
            bits = {kind.__name__: kind for kind in np.random.BitGenerator.__subclasses__()}[state["bit_generator"]]()
            bits.state = state
            return np.random.Generator(bits)
        case {"random state": encoded}:
            generator = np.random.RandomState()
            generator.set_state(_decode(encoded, arrays, supplied))
            return generator
        case {"function": name}:
            return own(name)
        case {"own class": name}:
            return own(name).from_params(fields)
        case {"distribution": name} if isinstance(getattr(scipy.stats, name), scipy.stats.rv_continuous):
            return getattr(scipy.stats, name)(*each(value["arguments"]), **fields)
    if (kind := _known(value["class"])) is None:
        raise _Refusal(f"holds a {value['class']}, which this version does not have. Upgrade Mercer to open it.")
    if issubclass(kind, Kernel):
        return kind.from_params(fields)
    if issubclass(kind, Estimator | Box | Grid):
        model = kind.__new__(kind)
        vars(model).update(fields)
        return model
    return kind(**fields)
