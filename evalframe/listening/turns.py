"""Dealing pairs to a listener and taking the answers. A turn is one pair before one listener."""

import secrets
import sqlite3
import unicodedata
from collections.abc import Collection
from typing import Any

MAX_NAME = 60
MAX_LISTENERS = 10_000
BOTH_CLIPS = 0b11


class Refused(Exception):
    """Its message goes to the listener, so it names nothing of the test."""


def _new_handle() -> str:
    return secrets.token_hex(16)


def _clean(name: object) -> str:
    name = " ".join(unicodedata.normalize("NFKC", name).split()) if isinstance(name, str) else ""
    # Persian and the Indic scripts are spelled with joiners.
    is_text = name.replace("\N{ZWNJ}", "").replace("\N{ZWJ}", "").isprintable()
    if not (is_text and len(name) <= MAX_NAME and any(map(str.isalnum, name))):
        raise Refused(f"Enter a name or code of up to {MAX_NAME} characters, with a letter or digit in it.")
    return name


class Listener:
    """One listener within one transaction. `served` has the ids of the pairs that are on offer now."""

    def __init__(self, database: sqlite3.Connection, served: Collection[int], name: object) -> None:
        self._run, self._served, name = database.execute, served, _clean(name)
        row = self._run("SELECT id, name FROM listeners WHERE folded = ?", [name.lower()]).fetchone()
        self._known = bool(row)
        if not row and self._run("SELECT count(*) FROM listeners").fetchone()[0] >= MAX_LISTENERS:
            raise Refused("This test takes no more listeners.")
        added = "INSERT INTO listeners (name, folded) VALUES (?, ?)"
        self._id = row["id"] if row else self._run(added, [name, name.lower()]).lastrowid
        self._name = row["name"] if row else name

    def _turns(self) -> list[sqlite3.Row]:
        """Those that were taken back come first."""
        turns = self._run("SELECT * FROM turns WHERE listener = ? ORDER BY taken_back DESC, id", [self._id])
        return [turn for turn in turns if turn["pair"] in self._served]

    def state(self) -> dict[str, Any]:
        """All that the page is told. The next pair is drawn when it is due, so no seed gives the order away."""
        turns = self._turns()
        if len(turns) < len(self._served) and all(turn["answer"] for turn in turns):
            pair = secrets.choice([*{*self._served} - {turn["pair"] for turn in turns}])
            self._run("INSERT INTO turns (listener, pair, handle) VALUES (?, ?, ?)", [self._id, pair, _new_handle()])
            turns = self._turns()
        due = next((turn for turn in turns if not turn["answer"]), None)
        return {
            "listener": self._name,
            "known": self._known,
            "done": sum(bool(turn["answer"]) for turn in turns),
            "total": len(self._served),
            "turn": due and due["handle"],
            "heard": bool(due and due["taken_back"]),
            "last": _last(turns),
        }

    def answer(self, handle: str, answer: str) -> bool:
        """Whether this answer stands. The first one counts, so a request may be sent again."""
        turn = self._run("SELECT * FROM turns WHERE handle = ? AND listener = ?", [handle, self._id]).fetchone()
        if not turn or turn["answer"]:
            return bool(turn and turn["answer"] == answer)
        if turn["fetched"] != BOTH_CLIPS:
            raise Refused("Play both recordings before you answer.")
        now = "strftime('%Y-%m-%dT%H:%M:%fZ')"
        self._run(f"UPDATE turns SET answer = ?, time = {now} WHERE id = ?", [answer, turn["id"]])
        return True

    def take_back(self, handle: str) -> None:
        """The turn gets a new handle, so that a late copy of the old answer cannot come back."""
        if handle == _last(self._turns()):
            change = "answer = NULL, time = NULL, taken_back = taken_back + 1, handle = ?"
            self._run(f"UPDATE turns SET {change} WHERE handle = ?", [_new_handle(), handle])


def _last(turns: list[sqlite3.Row]) -> str | None:
    """The answer that can be taken back. It is for slips, so it goes back one step only."""
    if any(turn["taken_back"] and not turn["answer"] for turn in turns):
        return None
    answered = [turn for turn in turns if turn["answer"]]
    return max(answered, key=lambda turn: (turn["time"], turn["id"]))["handle"] if answered else None


def pair_of(database: sqlite3.Connection, handle: str) -> int | None:
    turn = database.execute("SELECT pair FROM turns WHERE handle = ?", [handle]).fetchone()
    return turn and turn["pair"]


def note_fetched(database: sqlite3.Connection, handle: str, clip: int) -> None:
    database.execute("UPDATE turns SET fetched = fetched | ? WHERE handle = ?", [1 << clip, handle])
