"""Optional libraries, which the package's extras install."""

from importlib import import_module
from types import ModuleType

from evalframe.errors import InputError


def import_extra(module: str, extra: str, needed_by: str) -> ModuleType:
    """The module, or InputError with the command that installs it. `needed_by` starts that message."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f'{needed_by} needs {module}. In evalframe\'s folder: pip install ".[{extra}]"') from error
