"""Giving answers their labels and conditions, from their own columns, a key and the metadata."""

from collections.abc import Sequence

import polars as pl

from evalframe.errors import InputError, counted, some, suggestion
from evalframe.experiment import Protocol
from evalframe.formats.answers import Answers, is_condition
from evalframe.formats.ids import folded, gather_found, loose_advice, match_ids
from evalframe.formats.meta import Meta
from evalframe.formats.tables import LINE, bare_name, refuse_rows
from evalframe.listening.keys import PAIR, PairKey, distinct_pairs, meta_of, open_key
from evalframe.plan.keys import Key, cell_name


def labelled(answers: Answers, protocol: Protocol) -> Answers:
    """The key is `protocol.trials`, if there is one. Its labels and columns replace the answers' own."""
    if protocol.trials:
        return _with_key(answers, open_key(protocol.model_copy(update={"where": None})))
    path, rows = answers.path, answers.rows
    if "label" not in rows:
        raise InputError(f"{path} has no label column. Give the trials' key with --key.")
    refuse_rows(path, rows, pl.col("label").is_null(), "no label", PAIR, "Fill it in, or give --key.")
    distinct_pairs(Key(answers), rows)
    return answers


def _with_key(answers: Answers, key: PairKey) -> Answers:
    """The key may be long, so it is read twice and never held: for its ids, and for the rows that were answered."""
    seen = [{side: block[side].unique() for side in PAIR} for block in key.pairs()]
    known = {side: pl.concat(block[side] for block in seen).unique().sort() for side in PAIR}
    key.refuse_empty(len(known["test"]))
    own, notes = answers.rows, list(answers.notes)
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
    return Answers.of(answers.path, rows.drop_nulls("label").drop("#own", strict=False), notes)


def with_conditions(
    answers: Answers, protocol: Protocol, same: Sequence[str]
) -> tuple[pl.DataFrame, dict[str, pl.Series], list[str]]:
    """The selected answers, each condition's value for them, and what to warn of."""
    meta = meta_of(protocol, answers)
    answers = Answers.of(answers.path, answers.rows.drop(_superseded(answers, meta)))
    key = Key(answers, meta=meta, where=protocol.where)
    crossed = {name: [name] if key.find(name) else [one.strip() for one in name.split(",")] for name in protocol.by}
    sides = {name: _sides(key, name) for name in same}
    columns = [column for own in (*crossed.values(), *sides.values()) for column in own]
    key = Key(answers, meta=meta, where=protocol.where, cell_columns=columns)
    rows, left_out = key.select(answers.rows)
    key.refuse_empty(len(rows))
    notes = [f"Left out {counted(count, 'answer')} with the label {label}." for label, count in left_out.items()]
    values = {
        name: pl.concat_str([pl.col(cell_name(one)).fill_null("(none)") for one in own], separator=", ")
        for name, own in crossed.items()
    }
    for name, own in sides.items():
        model, test = (folded(pl.col(cell_name(one))) for one in own)
        words = {True: f"same {name}", False: f"different {name}"}
        values[f"same {name}"] = (model == test).replace_strict(words).fill_null(f"unknown {name}")
        if unknown := rows.select((model == test).null_count()).item():
            notes.append(
                f"For {counted(unknown, 'answer')}, one side has no {name}, or the model's recordings differ in it."
            )
    return rows, rows.select(**values).to_dict(), notes


def _sides(key: Key, name: str) -> list[str]:
    if key.find(f"test_{name}") and (model := next(filter(key.find, (f"model_{name}", f"enroll_{name}")), None)):
        return [model, f"test_{name}"]
    known = [column.removeprefix("test_") for column in key.column_names if column.startswith("test_")]
    advice = f"For the column '{name}' as it stands, give --by." if key.find(name) else suggestion(name, known)
    raise InputError(
        f"--same {name} needs the {name} of both recordings: from a --meta table, or from the columns model_{name} and "
        f"test_{name} of {key.file.path}. {advice}"
    )


def _superseded(answers: Answers, meta: Meta) -> list[str]:
    """What was noted of the recordings while they were served gives way to a table that is named now."""
    described = {name for table in meta.tables for name in table.rows.columns if answers.find(f"test_{name}")}
    names = {bare_name(side + name) for name in described for side in ("", "model", "test")}
    return [name for name in answers.rows.columns if is_condition(name) and bare_name(name) in names]
