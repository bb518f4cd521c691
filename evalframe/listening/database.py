"""The SQLite file of a listening test. It is kept for years, so it holds all that its analysis needs."""

import json
import secrets
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from evalframe.errors import InputError, counted, some
from evalframe.formats.answers import Answers, is_condition
from evalframe.formats.files import opened
from evalframe.formats.tables import LINE

APPLICATION_ID = int.from_bytes(b"evfL")
FORMAT = 1
SQLITE_MAGIC = b"SQLite format 3\0"
OWNER_ONLY = 0o600
ENROLLED = "#enrolled"  # the utterances that were played for the model
SCHEMA = (
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
    "CREATE TABLE link (token TEXT NOT NULL)",
    """CREATE TABLE pairs (
        id INTEGER PRIMARY KEY,
        model TEXT NOT NULL,
        test TEXT NOT NULL,
        label TEXT NOT NULL CHECK (label IN ('target', 'nontarget')),
        played TEXT NOT NULL,      -- JSON: each side's utterances, their seconds, and digests of their sources
        conditions TEXT NOT NULL,  -- JSON: the key's further columns, and the metadata
        UNIQUE (model, test))""",
    "CREATE TABLE listeners (id INTEGER PRIMARY KEY, name TEXT NOT NULL, folded TEXT NOT NULL UNIQUE)",
    """CREATE TABLE turns (
        id INTEGER PRIMARY KEY,    -- in the order in which they were dealt
        listener INTEGER NOT NULL REFERENCES listeners,
        pair INTEGER NOT NULL REFERENCES pairs,
        handle TEXT NOT NULL UNIQUE,            -- random, and all that the browser learns
        fetched INTEGER NOT NULL DEFAULT 0,     -- a bit for each of the two clips
        taken_back INTEGER NOT NULL DEFAULT 0,  -- how often
        answer TEXT CHECK (answer IN ('same', 'different')),
        time TEXT,                 -- of the answer, in UTC
        UNIQUE (listener, pair))""",
    """CREATE VIEW answers AS
        SELECT turns.id, name AS listener, model, test, label, answer, time, conditions, played
        FROM turns JOIN pairs ON pairs.id = pair JOIN listeners ON listeners.id = turns.listener
        WHERE answer IS NOT NULL""",
)


def is_database(path: Path) -> bool:
    with opened(path) as file:
        return file.read(len(SQLITE_MAGIC)) == SQLITE_MAGIC


@contextmanager
def transaction(path: Path, writes: bool = True) -> Iterator[sqlite3.Connection]:
    """One that writes takes the lock at once, so that requests, and servers that share the file, go in turn."""
    try:
        # Even a reader opens it for writing where it may, in order to roll back what a crash left half done.
        connection = sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True, timeout=30, isolation_level=None)
        with closing(connection), connection:
            connection.row_factory = sqlite3.Row
            connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield connection
    except sqlite3.Error as error:
        raise InputError(f"{path} cannot be used as a file of answers: {error}.") from error


def _require_ours(path: Path, database: sqlite3.Connection) -> None:
    owner, found = (database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version"))
    if owner != APPLICATION_ID:
        raise InputError(f"{path} is another program's SQLite file. Name the file of a listening test.")
    if found > FORMAT:
        raise InputError(f"{path} has format {found}, and this evalframe reads {FORMAT}. Upgrade it.")


def prepare(path: Path, pairs: pl.DataFrame, new_link: bool = False) -> tuple[str, list[int]]:
    """Create the file or add to it, and return the link's token and each pair's id."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(OWNER_ONLY)
    is_new = not path.stat().st_size
    if not (is_new or is_database(path)):
        raise InputError(f"{path} is not the SQLite file of a listening test. Give --answers another name.")
    with transaction(path) as database:
        for statement in SCHEMA * is_new:
            database.execute(statement)
        _require_ours(path, database)
        path.chmod(OWNER_ONLY)
        if is_new or new_link:
            database.execute("DELETE FROM link")
            database.execute("INSERT INTO link VALUES (?)", [secrets.token_hex(16)])
        return database.execute("SELECT token FROM link").fetchone()[0], _add_pairs(path, database, pairs)


def _add_pairs(path: Path, database: sqlite3.Connection, pairs: pl.DataFrame) -> list[int]:
    stored = {(row["model"], row["test"]): row for row in database.execute("SELECT * FROM pairs")}
    answered = {row[0] for row in database.execute("SELECT pair FROM turns WHERE answer IS NOT NULL")}
    ids, clashes = [], []
    for pair in pairs.iter_rows(named=True):
        conditions = {name: value for name, value in pair.items() if is_condition(name)}
        if earlier := stored.get((pair["model"], pair["test"])):
            # What is not said anew stays, unless it is the joint value of two sides that are.
            kept = json.loads(earlier["conditions"]).items()
            conditions = {name: one for name, one in kept if f"test_{name}" not in conditions} | conditions
            if (change := _change(earlier, pair)) and earlier["id"] in answered:
                clashes.append(f"{pair['model']} {pair['test']} ({change})")
            elif change:  # an answer that is still on its way would be to the old audio
                database.execute("DELETE FROM turns WHERE pair = ?", [earlier["id"]])
        row = [earlier and earlier["id"], pair["model"], pair["test"], pair["label"]]
        row += map(json.dumps, (pair["#played"], conditions))
        ids.append(database.execute("REPLACE INTO pairs VALUES (?, ?, ?, ?, ?, ?)", row).lastrowid or 0)
    if clashes:
        raise InputError(
            f"{path} has answers to {counted(len(clashes), 'pair')} that would now mean something else: "
            f"{some(clashes)}. Serve the labels, --audio, --enroll and --seconds of before, "
            "or give --answers another name."
        )
    return ids


def _change(earlier: sqlite3.Row, pair: Mapping[str, Any]) -> str | None:
    if earlier["label"] != pair["label"]:
        return f"it was a {earlier['label']}"
    return None if json.loads(earlier["played"]) == pair["#played"] else "other audio was played"


def stored_answers(path: Path) -> Answers:
    """As an imported table gives them. An answer's `id` stands for its line."""
    with transaction(path, writes=False) as database:
        _require_ours(path, database)
        rows = [dict(row) for row in database.execute("SELECT * FROM answers ORDER BY id")]
    if not rows:
        raise InputError(f"{path} has no answers yet.")
    for row in rows:
        row[LINE] = row.pop("id")
        row |= json.loads(row.pop("conditions")) | {
            ENROLLED: [part[0] for part in json.loads(row.pop("played"))["model"]]
        }
    return Answers.of(path, pl.DataFrame(rows, infer_schema_length=None).select(LINE, pl.exclude(LINE)))
