"""Giving answers their labels and conditions, from their own columns, a key and the metadata."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from evalframe.errors import InputError, counted, some, suggestion
from evalframe.experiment.schema import Protocol
from evalframe.formats.answers import Answers, is_condition
from evalframe.formats.ids import folded, gather_found, loose_advice, match_ids
from evalframe.formats.meta import Meta, Table
from evalframe.formats.tables import LINE, bare_name, refuse_rows
from evalframe.listening.database import ENROLLED
from evalframe.listening.keys import PAIR, PairKey, described, distinct_pairs, meta_of, open_key
from evalframe.plan.keys import Key, as_part, cell_name

SIDE_PREFIX = re.compile(r"^(?:model|test)_")
NOT_KNOWN = ("", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none", "unknown")


@dataclass(frozen=True)
class _MetaOfAnswers(Meta):
    """With what the answers themselves say of models and speakers, through which the user's tables may lead."""

    known: Sequence[Table] = ()

    @property
    def tables(self) -> list[Table]:
        return [*super().tables, *self.known]


def labelled(answers: Answers, protocol: Protocol) -> Answers:
    """With labels and all conditions. Those of the key, `protocol.trials`, come first, then the metadata's."""
    path, rows, notes = answers.path, answers.rows, list(answers.notes)
    of_key, of_meta = list[str](), list[str]()
    if protocol.trials:
        key = open_key(protocol.model_copy(update={"where": None}))
        rows, of_key = _with_key(answers, key, notes), key.file.sample.columns
    elif "label" not in rows:
        raise InputError(f"{path} has no label column. Give the trials' key with --key.")
    else:
        refuse_rows(path, rows, pl.col("label").is_null(), "no label", PAIR, "Fill it in, or give --key.")
        distinct_pairs(Key(answers), rows)
    if protocol.meta or protocol.audio or protocol.enroll:
        rows, of_meta = _with_meta(Answers.of(path, rows), protocol, of_key, notes)
    # The joint value of two sides is formed again if either was given anew.
    renewed = {bare_name(SIDE_PREFIX.sub("", name)) for name in [*of_key, *of_meta]} - {*map(bare_name, of_key)}
    rows = rows.drop(name for name in rows.columns if is_condition(name) and bare_name(name) in renewed)
    return Answers.of(path, _with_both_sides(rows), notes)


def _with_meta(
    answers: Answers, protocol: Protocol, of_key: list[str], notes: list[str]
) -> tuple[pl.DataFrame, list[str]]:
    """The rows, and the columns that the metadata gave. What it does not describe stays as the answers have it."""
    rows, known = answers.rows, []
    if ENROLLED in rows and not protocol.enroll:
        known.append(Table("enrolment", rows.select("model", id=ENROLLED).explode("id").unique()))
    for side, kind in (("model", "model"), ("test", "utterance")):
        if column := answers.find(f"{side}_speaker"):
            known.append(Table(kind, rows.select(id=side, speaker=column).unique("id", keep="first")))  # type: ignore[arg-type]
    meta = _MetaOfAnswers(**vars(meta_of(protocol, answers)), known=known)
    if faults := [fault for path in meta.paths if (fault := meta.unused(path, rows["model"], rows["test"]))]:
        raise InputError(*faults)
    new = {name: one for name, one in described(rows, meta).items() if bare_name(name) not in map(bare_name, of_key)}
    for name in dict.fromkeys(f"{side}_{SIDE_PREFIX.sub('', one)}" for one in new for side in PAIR):
        if (own := answers.find(name)) and own not in of_key:
            values = new.get(name, rows[own].clear(len(rows)))
            if kept := int((values.is_null() & rows[own].is_not_null()).sum()):
                notes.append(f"The metadata gives no {name} for {counted(kept, 'answer')}, which keep their own.")
            rows, new[name] = rows.drop(own), values.cast(pl.String).fill_null(rows[own].cast(pl.String))
    return rows.with_columns(**new), list(new)


def _with_both_sides(rows: pl.DataFrame) -> pl.DataFrame:
    """As in `eval`: the value that the two sides share or that only one has, or else `model's/test's`."""
    taken = {*map(bare_name, rows.columns)}
    for name in dict.fromkeys(SIDE_PREFIX.sub("", one) for one in rows.columns):
        if bare_name(name) not in taken and is_condition(name):
            own = [pl.col(one).cast(pl.String).replace("", None) for side in PAIR if (one := f"{side}_{name}") in rows]
            differ = folded(own[0]) != folded(own[-1])
            rows = rows.with_columns(
                pl.when(differ).then(own[0] + "/" + own[-1]).otherwise(pl.coalesce(own)).alias(name)
            )
    return rows


def _with_key(answers: Answers, key: PairKey, notes: list[str]) -> pl.DataFrame:
    """The key may be long, so it is read twice and never held: for its ids, and for the rows that were answered."""
    seen = [{side: block[side].unique() for side in PAIR} for block in key.pairs()]
    known = {side: pl.concat(block[side] for block in seen).unique().sort() for side in PAIR}
    key.refuse_empty(len(known["test"]))
    own = answers.rows
    rows = own.with_columns(gather_found(known[side], match_ids(own[side], known[side], key.matching)) for side in PAIR)
    found = pl.concat(block.join(rows, on=PAIR, how="semi") for block in key.pairs())
    found = distinct_pairs(key, found).drop(LINE)
    replaced = [one for name in found.columns if is_condition(name) and (one := answers.find(name))]
    rows = rows.drop(replaced).rename({"label": "#own"}, strict=False)
    rows = rows.join(found, on=PAIR, how="left", maintain_order="left")
    if len(outside := own.filter(rows["label"].is_null())):
        pairs = (outside["model"] + " " + outside["test"]).unique(maintain_order=True).to_list()
        advice = loose_advice(own["test"].filter(rows["test"].is_null()), known["test"], key.matching)
        text = f"{counted(len(outside), 'answer')} whose pair is not in {key.file.path}: {some(pairs)}.{advice}"
        if len(outside) == len(own):
            raise InputError(f"{answers.path} has only {text}")
        notes.append(f"Left out {text}")
    if "#own" in rows and (changed := int((rows["#own"] != rows["label"]).sum())):
        notes.append(f"{key.file.path} contradicts the label of {counted(changed, 'answer')}. The key's was taken.")
    return rows.drop_nulls("label").drop("#own", strict=False)


def with_conditions(
    answers: Answers, protocol: Protocol, same: Sequence[str]
) -> tuple[pl.DataFrame, dict[str, pl.Series], list[str]]:
    """The selected answers, each condition's value for them, and what to warn of."""
    key = Key(answers, where=protocol.where)
    crossed = {name: [name] if key.find(name) else [one.strip() for one in name.split(",")] for name in protocol.by}
    sides = {name: _sides(key, name) for name in same}
    columns = [column for own in (*crossed.values(), *sides.values()) for column in own]
    key = replace(key, cell_columns=columns)
    rows, left_out = key.select(answers.rows)
    key.refuse_empty(len(rows))
    notes = [f"Left out {counted(count, 'answer')} with the label {label}." for label, count in left_out.items()]
    values = {
        name: pl.concat_str([pl.col(cell_name(one)).fill_null("(none)") for one in own], separator=", ")
        for name, own in crossed.items()
    }
    for name, own in sides.items():
        model, test = (_comparable(rows[cell_name(one)]) for one in own)
        words = {True: f"same {name}", False: f"different {name}"}
        values[f"same {name}"] = pl.lit(model == test).replace_strict(words, default=f"unknown {name}")
        if unknown := (model == test).null_count():
            notes.append(
                f"For {counted(unknown, 'answer')}, one side's {name} is empty or a mark such as NA, or "
                f"the model's recordings differ in it."
            )
    return rows, rows.select(**values).to_dict(), notes


def _sides(key: Key, name: str) -> list[str]:
    if key.find(f"test_{name}") and (model := next(filter(key.find, (f"model_{name}", f"enroll_{name}")), None)):
        return [model, f"test_{name}"]
    known = [column.removeprefix("test_") for column in key.column_names if column.startswith("test_")]
    advice = f"For the column '{name}' as it stands, give --by." if key.find(name) else suggestion(name, known)
    raise InputError(
        f"--same {name} needs the {name} of both recordings: from a --meta table (with --enroll for models), or from "
        f"the columns model_{name} and test_{name} of {key.file.path}. {advice}"
    )


def _comparable(values: pl.Series) -> pl.Series:
    """One spelling for 1 and 1.0, and for m and Male. What stands for no value is null."""
    values = as_part(pl.select(folded(pl.lit(values))).to_series()).str.replace(r"^(\d+)\.0+$", "$1")
    return values.set(values.is_in(NOT_KNOWN), None)
