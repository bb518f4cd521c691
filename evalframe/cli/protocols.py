"""The commands that lead from a corpus to an experiment."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import evalframe
from evalframe.cli.shared import Enroll
from evalframe.errors import InputError, suggestion


def init(
    sources: Annotated[
        list[Path],
        Argument(help="A protocol's corpus, a folder of speaker/[session/]file audio, or each system's embeddings."),
    ],
    out: Annotated[Path, Option(help="Where the lists and the experiment file go.")],
    protocol: Annotated[str | None, Option(metavar="NAME|FILE", help="As `evalframe protocols` lists them.")] = None,
    background: Annotated[list[Path] | None, Option(metavar="DIR", help="A further corpus to train on.")] = None,
    seed: Annotated[int, Option(min=0, help="Chooses the split of speakers.")] = 0,
    key: Annotated[Path | None, Option("--key", "--trials", help="The trial list, for embeddings.")] = None,
    enroll: Enroll = None,
) -> None:
    """Write an experiment for recordings, a public corpus or embeddings."""
    experiment = evalframe.init(
        sources, out=out, seed=seed, protocol=protocol, background=background or (), key=key, enroll=enroll
    )
    command = shlex.join(["evalframe", "run", str(experiment), "--out", str(experiment.parent / "run")])
    print(f"Wrote {experiment}{'' if key else ' and its lists'}. Next: {command}")


def protocols(name: Annotated[str | None, Argument(help="Print this one's file, to copy and change.")] = None) -> None:
    """List the protocols and studies that come with evalframe."""
    from evalframe.experiment.studies import shipped_protocols, shipped_studies

    groups = {
        "Protocols, for: evalframe init CORPUS --protocol NAME --out DIR": shipped_protocols(),
        "\nStudies, for: evalframe run NAME --protocol DIR/experiment.toml": shipped_studies(),
    }
    texts = {one: path.read_text(encoding="utf-8") for files in groups.values() for one, path in files.items()}
    if name is None:
        for heading, files in groups.items():
            print(heading)
            for one in files:
                print(f"  {one:{max(map(len, files))}}  {texts[one].splitlines()[0].removeprefix('# ')}")
    elif name.lower() in texts:
        print(texts[name.lower()], end="")
    else:
        raise InputError(f"No protocol or study is called '{name}'. {suggestion(name, texts)}")
