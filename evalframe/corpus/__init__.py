"""From a corpus or embeddings on disk to the lists and the experiment file of a protocol."""

from collections.abc import Sequence
from pathlib import Path

from evalframe.api.arguments import holds_embeddings, listed
from evalframe.corpus.drafts import Draft
from evalframe.corpus.embeddings import from_embeddings
from evalframe.corpus.folders import from_folder
from evalframe.errors import InputError


def init(
    audio_dir: str | Path | Sequence[str | Path],
    *,
    out: str | Path,
    seed: int = 0,
    protocol: str | Path | None = None,
    background: str | Path | Sequence[str | Path] = (),
    key: str | Path | None = None,
    enroll: str | Path | None = None,
) -> Path:
    """Write lists and an experiment file, and return that file.

    The folder holds the corpus of a `protocol`, or else speaker/[session/]file audio. `background` corpora train.
    With a `key`, it is instead each system's embeddings: a file, a folder or a glob.
    """
    out, sources, others = Path(out).expanduser(), listed(audio_dir, globs=False), listed(background, globs=False)
    if key:
        if protocol or others:
            raise InputError("--key goes with embeddings, and --protocol and --background with recordings.")
        enrolment = Path(enroll).expanduser() if enroll else None
        return from_embeddings(sources, Path(key).expanduser(), enrolment, out).write(out)
    if enroll or len(sources) != 1:
        raise InputError("Give one folder of recordings. For embeddings, give their trial list with --key.")
    try:
        return _from_corpus(sources[0], protocol, others, seed).near(out, sources[0].resolve()).write(out)
    except InputError as error:
        if not protocol and holds_embeddings(sources[0]):
            error.args += (f"For the embeddings in {sources[0]}, give their trial list with --key.",)
        raise


def _from_corpus(folder: Path, protocol: str | Path | None, backgrounds: Sequence[Path], seed: int) -> Draft:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    if protocol:
        from evalframe.corpus.protocols import from_protocol

        return from_protocol(folder.resolve(), protocol, [one.resolve() for one in backgrounds], seed)
    if backgrounds:
        raise InputError("--background goes with --protocol. A plain folder's own speakers are split for training.")
    return from_folder(folder.resolve(), seed)
