"""Distributed batch evaluation for speaker and language recognition."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from evalframe.errors import InputError
from evalframe.version import __version__

if TYPE_CHECKING:
    from evalframe.api.checking import check
    from evalframe.api.evaluating import eval, fuse
    from evalframe.api.exporting import export
    from evalframe.api.housekeeping import store
    from evalframe.api.running import run
    from evalframe.api.simulation import demo
    from evalframe.api.studying import hard
    from evalframe.corpus import init
    from evalframe.listening.analysis import analyze_answers
    from evalframe.listening.serving import listen
    from evalframe.metrics.arrays import evaluate
    from evalframe.runs.results import Run, open_run

__all__ = [
    "InputError",
    "Run",
    "__version__",
    "analyze_answers",
    "check",
    "demo",
    "eval",
    "evaluate",
    "export",
    "fuse",
    "hard",
    "init",
    "listen",
    "open_run",
    "run",
    "store",
]

# Imported on first use, so that `evalframe --help` and `evaluate` do not wait for Dask.
_MODULES = {
    "Run": "runs.results",
    "analyze_answers": "listening.analysis",
    "check": "api.checking",
    "demo": "api.simulation",
    "eval": "api.evaluating",
    "evaluate": "metrics.arrays",
    "export": "api.exporting",
    "fuse": "api.evaluating",
    "hard": "api.studying",
    "init": "corpus",
    "listen": "listening.serving",
    "open_run": "runs.results",
    "run": "api.running",
    "store": "api.housekeeping",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'evalframe' has no attribute '{name}'")
    return getattr(import_module(f"evalframe.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
