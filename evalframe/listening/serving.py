"""`listen`: from a key and its audio to a running test."""

import shlex
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evalframe.errors import counted
from evalframe.listening.clips import find_clips
from evalframe.listening.database import prepare
from evalframe.listening.inputs import File, served_protocol
from evalframe.listening.keys import described, draw_pairs, open_key
from evalframe.support.extras import import_extra

if TYPE_CHECKING:
    from evalframe.listening.server import Server


def listen(
    trials: File,
    *,
    audio: File | None = None,
    enroll: File | None = None,
    set: str | None = None,
    answers: File = "answers.sqlite",
    pairs: int | None = None,
    balanced: bool = False,
    seed: int = 0,
    seconds: float = 30,
    where: str | None = None,
    meta: File | Sequence[File] = (),
    ids: str | None = None,
    key_format: str | None = None,
    key_columns: Any = None,
    allow_commands: bool = False,
    host: str = "127.0.0.1",
    port: int = 8377,
    new_link: bool = False,
    wait: bool = True,
) -> "Server":
    """Serve a blind listening test of a key, or of the hard trials in a run's folder, until Ctrl-C.

    With `wait=False` it returns at once, and the server runs until its `close`.
    """
    for module in ("flask", "waitress"):
        import_extra(module, "listen", "The listening test")
    from evalframe.listening.app import create_app
    from evalframe.listening.server import Server, bind

    given = {"audio": audio, "enroll": enroll, "meta": meta, "ids": ids, "where": where, "seed": seed}
    protocol = served_protocol(trials, set, format=key_format, columns=key_columns, **given)
    key, path = open_key(protocol), Path(answers).expanduser().absolute()
    with ExitStack() as on_failure:
        bound = on_failure.enter_context(bind(host, port))  # before the audio's check, which may take minutes
        drawn = draw_pairs(key, pairs, balanced, protocol.seed)
        # Kept with the pairs, so that the answers can be analysed when those files are gone.
        drawn = drawn.with_columns(
            **{name: one for name, one in described(drawn, key.meta).items() if not key.file.find(name)}
        )
        clips, drawn = find_clips(key, drawn, protocol, seconds, allow_commands)
        token, numbers = prepare(path, drawn, new_link)
        server = Server(create_app(path, token, dict(zip(numbers, clips, strict=True))), bound, token)
        on_failure.pop_all()
    if wait:
        with server, suppress(KeyboardInterrupt):
            targets = counted(int((drawn["label"] == "target").sum()), "target")
            _say(f"Serving {counted(len(drawn), 'pair')}, {targets} among them. Ctrl-C stops. The listeners' link:")
            _say(server.url)
            while True:
                time.sleep(60)
        _say(f"Stopped. Next: evalframe listen --analyze {shlex.quote(str(answers))}")
    return server


def _say(message: str) -> None:
    """Not through the log, which a script may send to a file or nowhere."""
    print(message, file=sys.stderr, flush=True)
