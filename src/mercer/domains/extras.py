"""The packages of the `meshes` extra, imported when they are first needed."""

from importlib import import_module
from typing import Any


def meshes_extra(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(f'This needs the package {module}. Install it with: pip install "mercer[meshes]"') from error
