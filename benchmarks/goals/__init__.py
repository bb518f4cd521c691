"""The speed goals. Each module's `main` prints its rows, in a process of its own on as many cores as GOALS gives it."""

import inspect
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from common import on_cores

GOALS = {
    "start": 2,
    "glds": 1,
    "svm": 2,
    "epsilon": 1,
    "gmm": 1,
    "arrays": 1,
    "score_files": 2,
    "plda": 2,
    "matrix": 2,
    "hard_svm": 1,
    "workers": 2,
}
HEAD = "| Work | Peer | Its time, s | evalframe, s | Ratio | Goal |\n" + "|---" * 6 + "|"


def report(work, peer, peer_seconds, own_seconds, goal=None, is_limit=False):
    ratio = (peer_seconds / own_seconds) ** (-1 if is_limit else 1)
    shown, wanted = f"{ratio:.3g}×" + " as long" * is_limit, f"{'Within ' * is_limit}{goal}×" if goal else ""
    missed = ", **missed**" if goal and (ratio > goal if is_limit else ratio < goal) else ""
    print(f"| {work} | {peer} | {peer_seconds:.3g} | {own_seconds:.3g} | {shown} | {wanted}{missed} |", flush=True)


def note(text):
    print(f"    {text}", file=sys.stderr, flush=True)


def run(names, speech, voxceleb):
    """The names of those that failed. Libraries size their thread pools as they load, so the cores are set first."""
    failed = []
    if names:
        print(f"\n### Goals\n\n{HEAD}", flush=True)
    for name in names:
        inputs = {
            "speech": speech and str(speech.resolve()),
            "voxceleb": [str(one.resolve()) for one in voxceleb or ()],
        }
        code = f"from goals import {name}, main_of; main_of({name}, **{inputs!r})"
        pinned = partial(on_cores, GOALS[name])
        if subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent.parent, preexec_fn=pinned).returncode:
            failed.append(name)
    return failed


def main_of(module, speech, voxceleb):
    """`main` names what it needs among a temporary `folder`, `speech` and `voxceleb`."""
    with tempfile.TemporaryDirectory() as scratch:
        given = {"folder": Path(scratch), "speech": speech and Path(speech), "voxceleb": voxceleb}
        needed = {name: given[name] for name in inspect.signature(module.main).parameters}
        if "speech" in needed and not speech:
            return note(f"{module.__name__} is left out without --speech.")
        module.main(**needed)
