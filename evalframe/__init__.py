"""Distributed batch evaluation for speaker and language recognition."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from evalframe.errors import InputError
from evalframe.version import __version__

if TYPE_CHECKING:
    from evalframe.checking import check
    from evalframe.corpus import init
    from evalframe.evaluating import eval, fuse
    from evalframe.exporting import export
    from evalframe.housekeeping import store
    from evalframe.listening.analysis import analyze_answers
    from evalframe.listening.serving import listen
    from evalframe.metrics.arrays import evaluate
    from evalframe.results import Run, open_run
    from evalframe.running import run
    from evalframe.simulation import demo
    from evalframe.studying import hard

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
    "Run": "results",
    "analyze_answers": "listening.analysis",
    "check": "checking",
    "demo": "simulation",
    "eval": "evaluating",
    "evaluate": "metrics.arrays",
    "export": "exporting",
    "fuse": "evaluating",
    "hard": "studying",
    "init": "corpus",
    "listen": "listening.serving",
    "open_run": "results",
    "run": "running",
    "store": "housekeeping",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'evalframe' has no attribute '{name}'")
    return getattr(import_module(f"evalframe.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
