"""Timing one case through the command line and Python, and its yardstick likewise."""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path
from pkgutil import walk_packages

import evalframe

SCALES = {"small": 0.05, "usual": 1, "large": 10}
INTERFACES = ("command", "python")
OUT = object()  # stands for a path that does not exist yet
NOT_LOADED = ("__main__", "tdnn")  # PyTorch must not be forked
LOADED = [  # as a peer's libraries are before its clock starts
    *(one.name for one in walk_packages(evalframe.__path__, "evalframe.") if not one.name.endswith(NOT_LOADED)),
    *("dask.threaded", "h5py", "numcodecs", "scipy.fft", "scipy.sparse", "scipy.special", "sklearn.svm", "zarr"),
]
HEAD = "| Work | Usual size | Command, s | Python, s | GB | Growth | Beside | Command | Python |\n" + "|---" * 9 + "|"
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(LOADED)


@dataclass
class Case:
    """`inputs(root, count)` gives the folder in which `call` runs. The call's options are Python's keywords."""

    name: str
    inputs: Callable[[Path, int], Path]
    usual: int
    unit: str
    call: tuple[str, list, dict]
    yardstick: tuple  # its title, a function of yardsticks.py, and that function's arguments
    is_limit: bool = False
    files: dict[str, str] = field(default_factory=dict)


def command_line(name, arguments, options):
    words = [sys.executable, "-m", "evalframe", name, *arguments]
    for key, value in options.items():
        flag = key.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            words += [part for one in (value if isinstance(value, list) else [value]) for part in (f"--{flag}", one)]
    return list(map(str, words))


def whole_command(words, folder):
    """Its seconds, peak resident bytes and output. GNU time starts it, since a fork inherits its parent's peak."""
    with tempfile.NamedTemporaryFile("r") as peak:
        start = time.perf_counter()
        done = subprocess.run(["time", "-f%M", "-o", peak.name, *words], cwd=folder, capture_output=True, text=True)
        seconds = time.perf_counter() - start
        if done.returncode:
            raise RuntimeError(f"{' '.join(words)}\n{done.stderr}")
        return seconds, 1024 * int(peak.read()), done.stdout


def python_call(folder, name, arguments, options):
    """Its seconds, and the EER of its last system."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    function = getattr(evalframe, name)
    with chdir(folder):
        start = time.perf_counter()
        result = function(arguments if len(arguments) > 1 else arguments[0], **options)
        seconds = time.perf_counter() - start
    return seconds, result.results["systems"][-1]["eer"] if isinstance(result, evalframe.Run) else None


def measure(case, root, sizes, interfaces):
    """{what: {size: value}}. Every call has a new process, output folder and store."""
    found = defaultdict(dict)
    for size in sizes:
        folder, eer = case.inputs(root, ceil(case.usual * SCALES[size])), None
        for name, text in case.files.items():
            (folder / name).write_text(text)
        name, arguments, options = case.call
        for interface in interfaces:
            with tempfile.TemporaryDirectory() as scratch:
                own = {key: f"{scratch}/out" if value is OUT else value for key, value in options.items()}
                if interface == "command":
                    found["command"][size], found["bytes"][size], _ = whole_command(
                        command_line(name, arguments, own), folder
                    )
                    continue
                with ProcessPoolExecutor(1, _forks) as process:
                    found["python"][size], eer = process.submit(python_call, folder, name, arguments, own).result()
        script = [sys.executable, str(Path(__file__).with_name("yardsticks.py")), json.dumps(case.yardstick[1:])]
        found["its command"][size], _, output = whole_command(script, folder)
        found["its python"][size], expected = json.loads(output)
        if None not in (eer, expected) and abs(eer - expected) > 2e-3:
            raise RuntimeError(f"{size}: the EER is {eer}, and the peer's {expected}.")
    return found


def row(case, found):
    def cell(values):
        return " / ".join(f"{value:.{2 if value < 1 else 1 if value < 10 else 0}f}" for value in values)

    def ratios(interface):
        theirs = found["its python" if case.is_limit else f"its {interface}"]
        power = -1 if case.is_limit else 1
        text = cell((theirs[size] / seconds) ** power for size, seconds in found[interface].items())
        return text and text + ("× as long" if case.is_limit else "×")

    python = found["python"]
    cells = (
        case.name,
        f"{case.usual:,} {case.unit}",
        cell(found["command"].values()),
        cell(python.values()),
        cell(size / 1e9 for size in list(found["bytes"].values())[-2:]),
        cell([python["large"] / python["usual"]]) + "×" if {"usual", "large"} <= python.keys() else "",
        case.yardstick[0],
        ratios("command"),
        ratios("python"),
    )
    return f"| {' | '.join(cells)} |"
