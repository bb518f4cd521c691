"""A score file as one column, aligned with a set's trials by their ids."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from evalframe.engine.lists.join import Found, Keying, align, sort_into_runs
from evalframe.engine.lists.parsing import ids_of, parse
from evalframe.engine.lists.trials import UNUSED, VERSION, StoredSet, StoredTrials, describe_found, describe_repeats
from evalframe.engine.storage.artifact import Artifact
from evalframe.engine.storage.scratch import Held, Scratch
from evalframe.engine.work.regrouping import Pieces
from evalframe.engine.work.shapes import Engine, Facts, Recipe
from evalframe.errors import InputError, Problems, counted
from evalframe.formats.declarations import TARGET
from evalframe.formats.ids import Matching, loose_advice, match_ids, refuse_collisions
from evalframe.formats.trials import CUT_OFF
from evalframe.plan.keys import Key, Selection

DROP_REMEDY = "To leave such trials out for every system, use --drop-unusable (drop_unusable = true)."


def join_scores(
    engine: Engine, trials: StoredTrials, stored: StoredSet, key: Key, file: Selection | None, may_drop: bool
) -> Facts:
    """The `scores`, how many were for trials `outside` the set, and how many are `unusable`. No file means the key.

    Unusable scores stop the run, unless they `may_drop`.
    """
    if file is None:
        assert stored.own_scores
        work = partial(_checked, engine, trials, stored, key, stored.own_scores, may_drop)
    else:
        work = partial(_join, engine, trials, stored, key, file, may_drop)
    inputs = [file or key, key.matching_with((file or key).file), trials.pairs, stored.labels, stored.listing, may_drop]
    return engine.remembered(Recipe("join", [VERSION, *inputs]), work)


def _join(engine: Engine, trials: StoredTrials, stored: StoredSet, key: Key, file: Selection, may_drop: bool) -> Facts:
    matchings = key.matching_with(file.file)
    matching = matchings["test"]
    with engine.scratch() as scratch:
        with engine.scratch() as first_scratch:
            known = {"model": trials.models, "test": trials.tests}
            known |= {"variant": trials.pairs.names("variant_id")} if file.trial_by else {}
            # Loose ids must all be seen together, to know that none collide.
            parsed = parse(engine, first_scratch, file, None if matching == "loose" else known)
            if not parsed.rows:
                raise InputError(f"{file.file.path} has no rows.")
            ids, numbers = {name: ids_of(values, name, file) for name, values in parsed.values.items()}, {}
            for name, own in ids.items():
                numbers[name] = match_ids(own, known[name], matchings[name])
                if name != "variant" and matching == "loose":
                    refuse_collisions(file.file.path, own.unique(), matching)
            runs = sort_into_runs(engine, scratch, parsed, trials.keying, numbers)
            last_line = parsed.lines_before[-1] + 1
            del parsed
        pieces = runs.pieces(engine, scratch, trials.first_keys)
        settings = scratch, trials.pairs, trials.keying, stored.labels, stored.listing, runs.columns, pieces
        calls = [partial(_aligned, *settings, block) for block in range(pieces.count)]
        blocks, faults = zip(*engine.each("joining", calls), strict=True)
        found = {name: sum((one[name] for one in faults), Found()) for name in faults[0]}

        problems, path = Problems(), file.file.path
        if repeats := describe_repeats(trials, file.file, found["repeated"]):
            problems.add(repeats)
        missing = found["missing"]
        # The last score of a file that was cut off may have lost digits, so such a file is never used.
        is_cut_off = bool(missing.count) and file.file.ends_mid_line()
        if is_cut_off or missing.count == stored.trials or (missing.count and not may_drop):
            advice = _spelling_advice(
                trials, {name: own.filter(numbers[name] < 0) for name, own in ids.items()}, missing, matching, file
            )
            if not advice and key.file.of_languages and "duration" in key.file and not is_cut_off:
                advice = f'If it has one duration only, select that: --where "duration = 30". {DROP_REMEDY}'
            if not advice and is_cut_off:
                advice = f"It ends in the middle of line {last_line}. {CUT_OFF} If not, end that line."
            problems.add(
                f"{path}: {missing.count:,} of the {counted(stored.trials, 'trial')} of {key.file.path} are missing:"
                f"{describe_found(trials, missing, 'key ')} {advice or DROP_REMEDY}"
            )
        if found["contradicted"].count and not found["repeated"].count:
            problems.add(
                f"{path}, read as {file.file.description}: {counted(found['contradicted'].count, 'label')} contradict "
                f"{key.file.path}:{describe_found(trials, found['contradicted'])} If the key is right, list the "
                "file's columns without its labels, as in --columns model,test,score,-."
            )
        with problems.caught():
            _refuse_non_finite(trials, file, found["non-finite"], may_drop)
        problems.raise_if_any()
        scores = engine.keep("scores", trials.grid, blocks, list(blocks[0].content), {})
    outside = runs.rows - stored.trials + missing.count
    return {"scores": scores, "outside": outside, "unusable": missing.count + found["non-finite"].count}


def _aligned(
    scratch: Scratch,
    pairs: Artifact,
    keying: Keying,
    labels: Artifact,
    listing: Artifact,
    names: Sequence[str],
    pieces: Pieces,
    block: int,
) -> tuple[Held, dict[str, Found]]:
    listed, label, first = listing.read("line", [block]), labels.read("label", [block]), block * pairs.block_rows
    wanted, piece = listed > 0, pieces.slices(block)
    columns, repeats = align(keying.keys(pairs.arrays([block])), piece, names, first, None if wanted.all() else wanted)
    line, own_label = columns.pop("line"), columns.pop("label", label)
    missing, contradicted = wanted & (line == 0), (own_label != label) & (own_label != UNUSED) & (label != UNUSED)
    faults = {
        "repeated": repeats,
        "missing": Found.among(missing, listed, first),
        "non-finite": Found.among(~np.isfinite(columns["score"]), line, first),
        "contradicted": Found.among(contradicted & (line > 0), line, first),
    }
    columns["score"][missing] = np.nan
    return scratch.hold(columns), faults


def _spelling_advice(
    trials: StoredTrials, unknown: Mapping[str, pl.Series], missing: Found, matching: Matching, file: Selection
) -> str:
    """Shows an id of each file, if the score file has some that the key lacks."""
    for side, known in (("model", trials.models), ("test", trials.tests)):
        if len(unknown[side]):
            wanted = known[int(trials.pairs.take(side, np.array([missing.examples[0][0]]))[0])]
            return (
                f"Read as {file.file.description}, it has {side}s such as '{unknown[side].min()!s}', and the key such "
                f"as '{wanted}'.{loose_advice(unknown[side], known, matching)}"
            )
    return ""


def _refuse_non_finite(trials: StoredTrials, file: Selection, found: Found, may_drop: bool) -> None:
    if found.count and not may_drop:
        what = counted(found.count, "non-finite score")
        raise InputError(f"{file.file.path}: {what}:{describe_found(trials, found)} {DROP_REMEDY}")


def _checked(
    engine: Engine, trials: StoredTrials, stored: StoredSet, key: Key, scores: Artifact, may_drop: bool
) -> Facts:
    calls = [partial(_non_finite, scores, stored.listing, block) for block in range(scores.block_count)]
    found = sum(engine.each("checking", calls), Found())
    _refuse_non_finite(trials, key, found, may_drop)
    return {"scores": scores, "outside": 0, "unusable": found.count}


def _non_finite(scores: Artifact, listing: Artifact, block: int) -> Found:
    faulty = ~np.isfinite(scores.read("score", [block]))
    return Found.among(faulty, listing.read("line", [block]), block * scores.block_rows)


def scored_trials(columns: Sequence[Artifact], block: int) -> np.ndarray:
    return np.logical_and.reduce([np.isfinite(column.read("score", [block])) for column in columns])


def without_unscored(
    engine: Engine, trials: StoredTrials, stored: StoredSet, scored_in: Callable[[int], np.ndarray]
) -> StoredSet:
    """The set less the trials that do not count as scored in their block."""
    with engine.scratch() as scratch:
        calls = [partial(_scored, scratch, stored, scored_in, block) for block in range(trials.pairs.block_count)]
        blocks, sizes, targets = zip(*engine.each("dropping", calls), strict=True)
        kept = {
            kind: engine.keep(
                kind, trials.grid, blocks, old.array_names, {name: old.names(name) for name in old.id_names}
            )
            for kind, old in (("labels", stored.labels), ("listing", stored.listing))
        }
    left_out = {**stored.left_out, "unscored": stored.left_out.get("unscored", 0) + stored.trials - sum(sizes)}
    return replace(
        stored,
        labels=kept["labels"],
        listing=kept["listing"],
        trials=sum(sizes),
        targets=sum(targets),
        left_out=left_out,
    )


def _scored(
    scratch: Scratch, stored: StoredSet, scored_in: Callable[[int], np.ndarray], block: int
) -> tuple[Held, int, int]:
    scored = scored_in(block)
    arrays = stored.labels.arrays([block]) | stored.listing.arrays([block])
    arrays |= {"label": np.where(scored, arrays["label"], UNUSED), "line": arrays["line"] * scored}
    return scratch.hold(arrays), int(np.count_nonzero(arrays["line"])), int(np.count_nonzero(arrays["label"] == TARGET))
