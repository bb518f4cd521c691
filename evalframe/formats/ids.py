"""What columns of ids are called, and which spellings of an id mean the same recording.

Where a list gives a side, the utterance's id is `recording:side`, with the side in lower case.
"""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import polars as pl

from evalframe.errors import InputError, counted, some
from evalframe.formats.numbering import places

UTT = ("utt", "uttid", "utterance", "utteranceid", "segmentid", "segment", "recording", "recordingid", "id")
SPEAKER = ("speaker", "speakerid", "spk", "spkid", "subjectid")
MODEL = ("model", "modelid", "enroll", "enrol", "enrollid", "enrollment", "enrolment")
SIDE = ("side", "chan")
CHANNELS = {"a": 1, "b": 2} | {str(number): number for number in range(1, 65)}

ENDING = r"(?i)\.(sph|wav|flac|ogg|oga|opus|mp3|m4a)$"
STATED_SIDE = r"(?i):([abx]|s[abx]|\d{1,2})$"
GLUED_SIDE = r"(?i)[:_-]([ab])$"
FOLDERS = r"^.*[/\\]"

Matching = Literal["exact", "caseless", "loose"]


def spelled_side() -> pl.Expr:
    """The `side` column as an id has it."""
    return pl.col("side").str.to_lowercase().replace({"1": "a", "2": "b"})


def with_side(table: pl.DataFrame, name: str) -> pl.Expr:
    """The ids in column `name`, joined to the `side` column."""
    spelled = pl.col(name).str.replace(r":A$", ":a").str.replace(r":B$", ":b")
    if "side" not in table or table["side"].null_count() == len(table):
        needed = any(table[name].str.ends_with(side).any() for side in (":A", ":B"))
        return spelled if needed else pl.col(name)  # respelling copies every id
    side = spelled_side()
    bare = pl.col(name).str.strip_suffix(":" + side).str.strip_suffix(":" + side.str.to_uppercase())
    return pl.when(side.is_null()).then(spelled).otherwise(bare + ":" + side).alias(name)


def folded(language: pl.Expr) -> pl.Expr:
    """One spelling for a name in any letter case, and however its accents are encoded."""
    return language.cast(pl.String).str.normalize("NFKC").str.to_lowercase()


def speaks(language: pl.Expr, model: pl.Expr) -> pl.Expr:
    """Whether speech in `language` is a target for `model`, in any letter case.

    As in LRE07, any level of a dotted name counts: chinese.mandarin.taiwan is chinese, mandarin and taiwan.
    """
    whole, part = ("." + folded(name) + "." for name in (language, model))
    return whole.str.contains(part, literal=True).fill_null(False)


def side_columns(table: pl.DataFrame) -> dict[str, pl.Series]:
    """`channel` names the side in some lists and a recording condition in others."""
    if "channel" in table and "side" not in table and table["channel"].str.to_lowercase().is_in(list(CHANNELS)).all():
        return {"side": table["channel"]}
    return {}


def recording(ids: pl.Series, side: str = STATED_SIDE) -> pl.Series:
    """The ids without their side and their audio ending."""
    return ids.str.replace(side, "").str.replace(ENDING, "")


def _sided(ids: pl.Series) -> pl.Series:
    """One spelling of recording and side; null for an id that shows no side."""
    either = f"{STATED_SIDE}|{GLUED_SIDE}"
    return recording(ids, either) + ":" + ids.str.extract(either, 0).str.slice(1).str.to_lowercase()


def _loosened(ids: pl.Series) -> pl.Series:
    return ids.str.to_lowercase().str.replace(ENDING, "").str.replace_all(r"[/\\]", "-")


def _where(ids: pl.Series, kept: pl.Series) -> pl.Series:
    return pl.select(pl.when(kept).then(ids)).to_series()


def _readings(ids: pl.Series, known: pl.Series, matching: Matching) -> Iterator[tuple[pl.Series, pl.Series]]:
    """Ever less literal spellings of both lists of ids. A null matches nothing."""
    if matching != "exact":
        ids, known = ids.str.to_lowercase(), known.str.to_lowercase()
        yield ids, known
    if matching == "loose":
        yield _loosened(ids), _loosened(known)
    stated = [one.str.contains(STATED_SIDE) for one in (ids, known)]
    pairs = [(_sided(ids), _sided(known))]
    # Where only one list gives sides, the recording decides.
    for has_side in (True, False):
        if (stated[0] == has_side).any() and (stated[1] != has_side).any():
            pairs.append(
                (_where(recording(ids), stated[0] == has_side), _where(recording(known), stated[1] != has_side))
            )
    yield from pairs
    for first, second in pairs:
        yield first.str.replace(FOLDERS, ""), second
        yield first, second.str.replace(FOLDERS, "")


def match_ids(ids: pl.Series, known: pl.Series, matching: Matching = "exact") -> np.ndarray:
    """Each id's place among the known ones, or -1. It may be spelled otherwise, if only one of them can be meant."""
    found = places(ids, known) if len(ids) else np.empty(0, np.int32)
    if len(rest := np.flatnonzero(found < 0)):
        for own, theirs in _readings(ids.gather(rest), known, matching):
            if own.null_count() < len(own) and theirs.null_count() < len(theirs):
                found[rest] = np.where(found[rest] < 0, places(own, _where(theirs, theirs.is_unique())), found[rest])
            if (found >= 0).all():
                break
    return found


def gather_found(values: pl.Series, found: np.ndarray) -> pl.Series:
    """The value at each place, and null for -1."""
    return values.gather(pl.Series(found).replace(-1, None))


def added_sides(ids: pl.Series, matches: pl.Series) -> pl.Series:
    """The side that each id states where its match, the bare recording, has none; else null."""
    own, bare = (recording(one).str.to_lowercase().str.replace_all(r"[/\\]", "-") for one in (ids, matches))
    is_bare = pl.select(pl.lit(own).str.ends_with(pl.lit(bare)) | pl.lit(bare).str.ends_with(pl.lit(own))).to_series()
    return _where(ids.str.extract(STATED_SIDE).str.to_lowercase(), is_bare & ~matches.str.contains(STATED_SIDE))


def refuse_collisions(name: object, ids: pl.Series, matching: Matching) -> None:
    """Loose matching needs the distinct ids of one file to stay distinct."""
    if matching != "loose":
        return
    loose = pl.DataFrame({"id": ids, "loose": _loosened(ids)}).filter(pl.col("loose").is_duplicated())
    if len(loose):
        groups = loose.sort("id").group_by("loose", maintain_order=True).agg(pl.col("id").str.join(" = "))["id"]
        raise InputError(
            f"{name}: with loose ids, {counted(len(loose), 'id')} cannot be told apart: "
            f"{some(groups.head(99).to_list(), len(groups))}. Spell the ids alike in all files, and match them exactly."
        )


def describe_unknown(list_name: str, ids: pl.Series, other: str, known: pl.Series, matching: Matching) -> str:
    return (
        f"{list_name}: {counted(len(ids), 'id')} not in {other}: {some(ids.to_list())}. "
        f"Its ids look like '{known[0]}'.{loose_advice(ids, known, matching)}"
    )


def loose_advice(unknown: pl.Series, known: pl.Series, matching: Matching) -> str:
    if matching == "loose" or (match_ids(unknown.head(999), known, "loose") < 0).all():
        return ""
    return ' They match if letter case, folder marks and endings are ignored: use --ids loose (ids = "loose").'
