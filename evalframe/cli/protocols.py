"""The commands that lead from a corpus to an experiment."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import evalframe


def init(
    audio_dir: Annotated[Path, Argument(help="A folder of speaker/[session/]file audio.")],
    out: Annotated[Path, Option(help="Where the lists and the experiment file go.")],
    seed: Annotated[int, Option(min=0, help="Chooses the split of speakers.")] = 0,
) -> None:
    """Write a speaker-disjoint protocol and an experiment file for a folder of recordings."""
    experiment = evalframe.init(audio_dir, out=out, seed=seed)
    print(f"Wrote {experiment} and its lists. Next: evalframe run {shlex.quote(str(experiment))}")


def protocols() -> None:
    """List the protocols and studies that come with evalframe."""
