"""Vectors in Kaldi archives (binary or text) and in the scp files that point into them."""

import filecmp
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
import polars as pl

from evalframe.errors import InputError, some
from evalframe.formats.embeddings.catalog import Catalog, Entry
from evalframe.formats.embeddings.storage import RELEASE_BYTES, Buffer, Scanned, scanned
from evalframe.formats.files import HEAD_BYTES
from evalframe.formats.limits import check_dimension
from evalframe.formats.tables import LINE, read_lines

PADDED_KEY = rb"(?:\xef\xbb\xbf)?\s*[^\s\0]{1,4096}[ \t]"
KEY_PADDING = "\ufeff \t\r\n\f\v"
KEY = re.compile(PADDED_KEY)
ARCHIVE_START = re.compile(PADDED_KEY + rb"(?:\0B| \[\s)")
BINARY_VECTOR = re.compile(rb"\0B([FD])(?:V |M \x04\x01\0\0\0)\x04(.{4})", re.DOTALL)
TEXT_START = re.compile(rb"\s*\[\s*")
BLANK_TO_THE_END = re.compile(rb"\s*\Z")
SCP_LINE = r"^(?<id>\S+)\s+(?<archive>.+):(?<offset>[0-9]{1,18})$"


def recipe_folder(listing: Path, written: Sequence[str]) -> Path | None:
    """Where the recipe ran that wrote these paths: the nearest folder above their list that holds most of them."""
    # Unlike Path.is_file, isfile accepts a name that is too long.
    held = {folder: sum(os.path.isfile(folder / name) for name in written) for folder in _above(listing)}  # noqa: PTH113
    best = max(held, key=held.__getitem__)
    return best if held[best] else None


def _above(listing: Path) -> list[Path]:
    return list(dict.fromkeys([*listing.absolute().parents, *listing.resolve().parents]))


def index_archive(path: Path) -> Catalog:
    return _index_with_offsets(path)[0]


def _index_with_offsets(path: Path) -> tuple[Catalog, np.ndarray]:
    """An archive's vectors, and the offset by which an scp file would point at each: the one after its key."""
    runs, offsets, texts, text_offsets = [], [], [], []
    with scanned(path, _check_head) as scan:
        data, position, as_text = scan.data, 0, scan.storage(None)
        while not BLANK_TO_THE_END.match(data, position):
            key, offset, header = _entry_at(path, data, position)
            if header:
                run, position = _binary_run(scan, position, key, header)
                runs.append(run)
                offsets.append(run.table["start"].to_numpy() - len(header[0]))
            else:
                start, numbers, position = _text_vector(scan, offset, key)
                texts.append(Entry(key, as_text, start, len(numbers), scan.dimension_of(numbers)))
                text_offsets.append(offset)
            scan.reached(position)
    catalog = Catalog.joined([*runs, Catalog.of_entries(texts)])
    return catalog, np.concatenate([*offsets, np.array(text_offsets, np.int64)])


def _check_head(path: Path, head: bytes) -> None:
    if len(head) == HEAD_BYTES:
        key, offset, header = _entry_at(path, head, 0)
        if not (header or TEXT_START.match(head, offset)):
            raise _no_vector(path, offset, key)


def _entry_at(path: Path, data: Buffer, position: int) -> tuple[str, int, re.Match[bytes] | None]:
    """Its key, the offset after that, and its header if it is a binary vector."""
    if not (match := KEY.match(data, position)):
        raise InputError(f"{path}, byte {position}: expected an id. Is it cut short, or no Kaldi archive?")
    if header := BINARY_VECTOR.match(data, match.end()):
        check_dimension(path, int.from_bytes(header[2], "little"))
    return match[0].decode(errors="replace").strip(KEY_PADDING), match.end(), header


def _cut_short(scan: Scanned, key: str) -> InputError:
    return InputError(f"{scan.path} is cut short in the vector of '{key}'. Copy or write it again.")


def _binary_run(scan: Scanned, position: int, key: str, header: re.Match[bytes]) -> tuple[Catalog, int]:
    """The vectors from a position on that have the same header, and the position after them."""
    dtype, dimension = "<f4" if header[1] == b"F" else "<f8", int.from_bytes(header[2], "little")
    size = dimension * int(dtype[-1])
    if header.end() + size > len(scan.data):
        raise _cut_short(scan, key)
    # One call walks all of them, since a pattern steps over `.{n}` at once. `.+` ends it at anything else.
    record = re.compile(rb"(%b)%b.{%d}|.+" % (PADDED_KEY, re.escape(header[0]), size), re.DOTALL)
    keys = record.findall(scan.data, position, header.end() + size + RELEASE_BYTES)
    if not keys[-1]:
        keys.pop()
    ends = position + np.cumsum(np.fromiter(map(len, keys), np.int64, len(keys)) + len(header[0]) + size)
    ids = pl.Series([b"\0".join(keys).decode(errors="replace")]).str.split("\0").explode().str.strip_chars(KEY_PADDING)
    return Catalog.of_columns(ids, scan.storage(dtype), ends - size, size, dimension), int(ends[-1])


def _text_vector(scan: Scanned, offset: int, key: str) -> tuple[int, bytes, int]:
    """Where a vector's numbers start, their text, and the position after them."""
    if opening := TEXT_START.match(scan.data, offset):
        if (end := scan.find_in_line(b"]", opening.end())) < 0:
            raise _cut_short(scan, key)
        numbers = scan.data[opening.end() : end].rstrip()
        if b"\n" not in numbers and b"[" not in numbers:
            return opening.end(), numbers, end + 1
    raise _no_vector(scan.path, offset, key)


def _no_vector(path: Path, offset: int, key: str) -> InputError:
    return InputError(
        f"{path}, byte {offset}: the entry '{key[:60]}' is not a whole Kaldi vector. "
        "Give an archive of vectors, or of uncompressed matrices with one row."
    )


def index_scp(path: Path) -> Catalog:
    lines = read_lines(path).with_columns(pl.col("text").str.strip_chars())
    pointers = lines.filter(pl.col("text") != "").select(LINE, pl.col("text").str.extract_groups(SCP_LINE)).unnest()
    if len(wrong := pointers.filter(pl.col("id").is_null())):
        raise InputError(f"{path}, line {wrong[LINE][0]}: expected 'id archive:offset'. Commands are never run.")
    groups = pointers.cast({"offset": pl.Int64}).partition_by("archive")
    return replace(Catalog.joined([_follow(path, group) for group in groups]), lists=[path])


def _follow(scp: Path, pointers: pl.DataFrame) -> Catalog:
    """The vectors that some lines point at, from the one archive that has each of their ids before its offset."""
    written, fitting, faults = pointers["archive"][0], {}, []
    for archive in dict.fromkeys(_candidates(scp, written)):
        try:
            fitting[archive] = _pointed_at(scp, pointers, archive)
        except InputError as error:
            faults.append(error)
    # Recipes rename ids in the scp alone. Only an archive that is where the lines say can be trusted then.
    if not fitting and (folder := recipe_folder(scp, [written])):
        return _pointed_at(scp, pointers, folder / written, may_be_renamed=True)
    if not fitting:
        missing = f"{scp}: the archive {written} is neither where it says nor beside this file. Put it there."
        raise faults[0] if faults else InputError(missing)
    first, *others = fitting
    # Two extractors give the same ids at the same offsets.
    if not all(filecmp.cmp(first, other, shallow=False) for other in others):
        raise InputError(
            f"{scp}: {written} could be any of {some(list(fitting))}, which differ. "
            "Give the archives themselves as the path."
        )
    return fitting[first]


def _candidates(scp: Path, written: str) -> Iterator[Path]:
    """The files at the written path or at a tail of it, from each folder above the scp file; and the one beside it."""
    parts, folders = PurePosixPath(written.replace("\\", "/")).parts, _above(scp)
    tails = [written, *("/".join(parts[at:]) for at in range(1, len(parts) - 1))]
    for path in [*(folder / tail for tail in tails for folder in folders), scp.parent.joinpath(*parts[-1:])]:
        if found := next(filter(os.path.isfile, (str(path), f"{path}.gz")), None):
            yield Path(found).resolve()


def _pointed_at(scp: Path, pointers: pl.DataFrame, archive: Path, may_be_renamed: bool = False) -> Catalog:
    catalog, offsets = _index_with_offsets(archive)
    wanted, order = pointers["offset"].to_numpy(), offsets.argsort(kind="stable")
    if not len(order):
        raise InputError(f"{archive} holds no vectors.")
    rows = order.take(offsets[order].searchsorted(wanted), mode="clip")
    found, missed = catalog.take(rows), offsets[rows] != wanted
    differs = found.ids != pointers["id"]
    if may_be_renamed and not pointers["id"].filter(differs).is_in(catalog.ids.implode()).any():
        found = replace(found, table=found.table.with_columns(pointers["id"]))
    if len(wrong := np.flatnonzero(missed | (found.ids != pointers["id"]).to_numpy())):
        line, key, _, offset = pointers.row(first := int(wrong[0]))
        there = "no vector" if missed[first] else f"'{found.ids[first]}'"
        raise InputError(
            f"{scp}, line {line}: {archive} has {there} at byte {offset}, not '{key}'. It is another archive of "
            "that name, or one of the two was changed. Give the right archive itself as the path; if the ids were "
            "renamed on purpose, write a new one with copy-vector."
        )
    return found
