"""Importing the user's own stages for the command line. An experiment file never names code."""

import hashlib
import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from evalframe.errors import InputError

LOADED: dict[str, str | None] = {}  # each plug-in's module, with the digest that workers must also find
_digests: dict[str, str | None] = {}


def source_digest(module: str) -> str | None:
    """Of the file that this process would import. Once it has, a later edit changes neither the code nor this."""
    if module not in sys.modules or module not in _digests:
        _digests[module] = None
        with suppress(ImportError, OSError, ValueError):
            if (found := find_spec(module)) and found.origin:
                _digests[module] = hashlib.sha256(Path(found.origin).read_bytes()).hexdigest()
    return _digests[module]


def load_plugin(name: str) -> None:
    """Import a Python file, or an installed module. Workers that start afterwards can import it too."""
    path = Path(name).resolve() if name.endswith(".py") else None
    if path:
        if not (path.is_file() and path.stem.isidentifier()):
            raise InputError(f"The plug-in {name} must be a file whose name is that of a Python module.")
        sys.path.append(str(path.parent))
    module = path.stem if path else name
    if not (found := find_spec(module.partition(".")[0])):
        raise InputError(f"The plug-in '{name}' is neither a .py file nor an installed module.")
    if path and Path(found.origin or "").resolve() != path:
        raise InputError(f"The plug-in {name} has the name of another module. Rename it.")
    import_module(module)
    LOADED[module] = source_digest(module)
