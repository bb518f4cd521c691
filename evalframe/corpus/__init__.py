"""From a corpus on disk to the lists and the experiment file of a protocol."""

from collections.abc import Sequence
from pathlib import Path

from evalframe.corpus.folders import from_folder
from evalframe.errors import InputError


def init(
    audio_dir: str | Path,
    *,
    out: str | Path,
    seed: int = 0,
    protocol: str | Path | None = None,
    background: str | Path | Sequence[str | Path] = (),
) -> Path:
    """Write lists and an experiment file, and return that file.

    The folder holds the corpus of a `protocol`, or else speaker/[session/]file audio. `background` corpora train.
    """
    folder = Path(audio_dir).expanduser().resolve()
    if not folder.is_dir():
        raise InputError(f"{audio_dir} is not a folder.")
    others = [background] if isinstance(background, str | Path) else background
    if protocol:
        from evalframe.corpus.protocols import from_protocol

        draft = from_protocol(folder, protocol, [Path(one).expanduser().resolve() for one in others], seed)
    elif others:
        raise InputError("--background goes with --protocol. A plain folder's own speakers are split for training.")
    else:
        draft = from_folder(folder, seed)
    return draft.write(Path(out).expanduser(), folder)
