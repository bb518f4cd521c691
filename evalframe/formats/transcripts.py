"""Token strings that other recognizers wrote: Kaldi text, with a line per utterance, or CTM, with a line per token."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from evalframe.errors import InputError, counted
from evalframe.formats.ids import CHANNELS, spelled_side, with_side
from evalframe.formats.tables import LINE, as_numbers, read_lines, refuse_rows

COMMENT = r"^(;;|#)"
CTM_LINE = "utt channel start duration token [confidence]"
CTM_FIELDS = r"^(?<utt>\S+) (?<side>\S+) (?<start>\S+) (?<duration>\S+) (?<token>\S+)(?: \S+)?$"
FRACTIONAL_TIME = r"^(\S+ ){2,3}\d*[.,]\d+( |$)"
WHOLE_TIMES = r"^\S+ \S+ \d+ \d+ \S+( \S+)?$"


def read_transcripts(paths: Sequence[Path], format: str | None) -> pl.DataFrame:
    """`utt` and `text`, its labels joined by single spaces. Without a format, each file's content decides."""
    strings = pl.concat(_strings(path, format).with_columns(file=number) for number, path in enumerate(paths))
    # A bare id could be taken for the first side, so the second one is always named.
    is_sided = (pl.col("side").drop_nulls().n_unique().over("utt") > 1) | (pl.col("side") == "b")
    strings = strings.with_columns(side=pl.when(is_sided).then("side"))
    for number, path in enumerate(paths):
        unknown = (pl.col("file") == number) & ~pl.col("side").is_in(list(CHANNELS))
        remedy = "Where a recording has several, call them A and B, or number them from 1."
        refuse_rows(path, strings, unknown, "an unknown channel", ["utt", "side"], remedy)
    strings = strings.with_columns(with_side(strings, "utt"))
    _refuse_repeats(paths, strings)
    return strings.select("utt", "text")


def _strings(path: Path, format: str | None) -> pl.DataFrame:
    """`utt`, `side`, `text` and the first line of each string in a file."""
    lines = read_lines(path)
    # Files that were joined with cat may have a byte order mark on any line.
    lines = lines.with_columns(pl.col("text").str.replace_all(r"[\s\ufeff]{2,}|[\s\ufeff--[ ]]", " ").str.strip_chars())
    lines = lines.filter(pl.col("text") != "", ~pl.col("text").str.contains(COMMENT))
    if lines.is_empty():
        raise InputError(f"{path} has no rows.")
    if (format or _format_of(path, lines["text"])) == "ctm":
        return _from_ctm(path, lines)
    parts = pl.col("text").str.splitn(" ", 2).struct
    return lines.select(utt=parts[0], side=pl.lit(None, pl.String), text=parts[1].fill_null(""), **{LINE: LINE})


def _format_of(path: Path, lines: pl.Series) -> str:
    """Labels may be whole numbers, but only times have fractions."""
    if lines.str.contains(FRACTIONAL_TIME).any():
        return "ctm"
    if lines.str.contains(WHOLE_TIMES).all():
        raise InputError(
            f"{path} could be Kaldi text or CTM: every line fits both 'utt token token ...' and '{CTM_LINE}'. "
            'Set format = "text" or format = "ctm".'
        )
    return "text"


def _from_ctm(path: Path, lines: pl.DataFrame) -> pl.DataFrame:
    table = lines.hstack(lines["text"].str.extract_groups(CTM_FIELDS).struct.unnest())
    remedy = f"A line of CTM is '{CTM_LINE}'. If the file is Kaldi text, set format = \"text\"."
    refuse_rows(path, table, pl.col("utt").is_null(), "a wrong number of fields", ["text"], remedy)

    table = table.with_columns(spelled_side(), as_numbers(table["start"]), as_numbers(table["duration"]))
    sound = pl.all_horizontal(pl.col(name).is_finite() & (pl.col(name) >= 0) for name in ("start", "duration"))
    refuse_rows(path, table, ~sound.fill_null(False), "bad times", ["text"], f"Give seconds from 0. {remedy}")

    table = table.sort("utt", "side", "start", "duration", LINE)
    same_start = pl.all_horizontal(pl.col(name) == pl.col(name).shift() for name in ("utt", "side", "start"))
    repeated = same_start & (pl.col("duration").shift() > 0)
    refuse_rows(path, table, repeated, "a repeated id and start", ["text"], "Keep one decoding of each utterance.")
    return table.group_by("utt", "side", maintain_order=True).agg(
        pl.col("token").str.join(" ").alias("text"), pl.col(LINE).min()
    )


def _refuse_repeats(paths: Sequence[Path], strings: pl.DataFrame) -> None:
    repeats = strings.filter(pl.col("utt").is_duplicated())
    if len(repeats):
        utt, others = repeats["utt"][0], repeats["utt"].n_unique() - 1
        both = repeats.filter(pl.col("utt") == utt).select("file", LINE).head(2).iter_rows()
        first, second = (f"{paths[file]}, line {line}" for file, line in both)
        more = f", and {counted(others, 'other id')} likewise" if others else ""
        raise InputError(
            f"{second}: the id '{utt}' is repeated from {first}{more}. Keep one string for each utterance, and give "
            "each recognizer's files to a tokenizer of its own."
        )
