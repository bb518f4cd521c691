"""What `--help` and the demo spend on starting."""

import subprocess
import sys
from functools import partial
from itertools import count

from common import best_of

import evalframe
from goals import report


def main(folder):
    def python(*arguments):
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    times, _ = best_of(9, partial(python, "-c", "import typer"), partial(python, "-m", "evalframe", "--help"))
    report("`evalframe --help`", "Importing Typer", *times, is_limit=True)
    outs = (folder / f"demo{number}" for number in count())
    evalframe.demo(next(outs))
    times, _ = best_of(
        2, lambda: evalframe.demo(next(outs)), lambda: python("-m", "evalframe", "demo", "--out", next(outs))
    )
    report("`evalframe demo`", "Its work, once all is loaded", *times, is_limit=True)
