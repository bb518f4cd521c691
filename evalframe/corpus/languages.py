"""The lists of a language task, as a closed set of the protocol's languages."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from evalframe.corpus.drafts import Design
from evalframe.corpus.folders import MAX_COHORT
from evalframe.corpus.layouts import Layout
from evalframe.corpus.parts import Found
from evalframe.corpus.training import apart_from
from evalframe.errors import InputError, UnusableUtterance, counted, some
from evalframe.formats.audio import Recording, probe
from evalframe.formats.ids import folded, speaks
from evalframe.plan.expressions import columns_in, holds

FOLDS = 5
SHORT_CUTS = ["3", "10"]  # of an earlier evaluation, which trains by its 30 s segments
COHORT_SHARE = 0.1  # of each language's training recordings


def with_sides(part: pl.DataFrame) -> pl.DataFrame:
    """A key may name the side that a mono file was cut from. Both sides of a call are in its language."""
    is_call = pl.Series([bool(path) and _has_two_channels(path) for path in part["path"]], dtype=pl.Boolean)
    named = pl.col("side").str.to_lowercase().str.head(1)
    calls = part.filter(is_call).with_columns(side=named)
    sides = pl.DataFrame({"side": ["a", "b"]})
    both = calls.filter(pl.col("side").is_null()).drop("side").join(sides, how="cross")
    both = both.with_columns(utt=pl.col("utt") + ":" + pl.col("side"))
    return pl.concat([part.filter(~is_call).drop("side"), calls.drop_nulls("side"), both], how="diagonal").sort("utt")


def _has_two_channels(path: str) -> bool:
    try:
        return bool(probe(Recording(path, channel=2)))
    except UnusableUtterance:  # a run names any other fault
        return False


def design_languages(
    layout: Layout, parts: Sequence[Found], others: Sequence[pl.DataFrame], seed: int, notes: list[str]
) -> Design:
    """`others` are the recordings of the background corpora."""
    targets = [name.lower() for name in layout.languages]
    own = (pl.when(speaks(pl.col("language"), pl.lit(name))).then(pl.lit(name)) for name in targets)
    language = pl.coalesce(*own, folded(pl.col("language")).str.split(".").list.first()).alias("language")
    is_target = pl.col("language").is_in(targets)

    tested = with_sides(pl.concat(part.recordings for part in parts if part.trials is not None)).with_columns(language)
    speech = [with_sides(one) for one in (*(part.recordings for part in parts if part.trials is None), *others)]
    training = apart_from(speech, [tested], "call").with_columns(language).drop_nulls("language")
    training = training.filter(~pl.col("duration").is_in(SHORT_CUTS).fill_null(False))
    if len(outside := tested.filter(~is_target)["language"]):
        names = some(outside.unique().sort().to_list())
        notes.append(f"The set is closed, which leaves out {counted(len(outside), 'test')} in {names}.")
    tested = tested.filter(is_target)
    key = tested.select(name for name in ("utt", "language", "duration", "call") if tested[name].is_not_null().any())

    if untrained := sorted({*targets} - {*training["language"]}):
        if others:
            raise InputError(
                f"--background has no speech in {some(untrained)}. Its languages are: "
                f"{some(training['language'].unique().sort().to_list()) or 'none'}."
            )
        notes.append(
            f"This is not the evaluation's own protocol, so its figures do not compare with published ones. There is "
            f"no training speech in {some(untrained)}, so the tests are cross-validated in {FOLDS} folds of calls. A "
            "speaker of several calls may be trained on and tested. Name training corpora with --background."
        )
        design = Design([tested], sets={("folds",): {"folds": FOLDS}})
        design.shared = dict.fromkeys(("enroll", "z_cohort"), design.add("enroll", key))  # for a study's own sets
        design.shared |= {"fold_by": "call", "seed": seed}
        _add_tests(design, layout, key, ["enroll", "z_cohort"], notes)
        return design

    design = Design([tested, training], sets={(): {}})
    shuffled = training[np.random.default_rng(seed).permutation(len(training))].select("utt", "language")
    size = (COHORT_SHARE * pl.len().over("language")).clip(upper_bound=MAX_COHORT // len(targets))
    in_cohort = (pl.int_range(pl.len()).over("language") < size) & (pl.len().over("language") > 1)
    design.shared["enroll"] = design.add("enroll", shuffled.filter(is_target, ~in_cohort).sort("utt"))
    design.shared["z_cohort"] = design.add("cohort", shuffled.filter(is_target, in_cohort).sort("utt"))
    _add_tests(design, layout, key, ["trials"], notes)
    if len(further := shuffled.filter(~is_target).sort("utt")):
        notes.append(
            f"Speech in {some(further['language'].unique().sort().to_list())} is not used. To extend the T-norm cohort "
            f"by it, give --override protocol.t_cohort={design.add('further-languages', further)}."
        )
    return design


def _add_tests(design: Design, layout: Layout, key: pl.DataFrame, roles: Sequence[str], notes: list[str]) -> None:
    """A set of one duration gets a list of its own, since its `where` would replace the one that a user gives."""
    for name, settings in (layout.sets or {"": {}}).items():
        own, tests, list_name = dict(settings), key, roles[0]
        if "duration" in key and "where" in own and columns_in(own["where"]) == ["duration"]:
            tests, list_name = key.filter(holds(own.pop("where"), key.select("duration"), {})), f"{roles[0]}-{name}"
        if tests.is_empty():
            notes.append(f"The key has no test for the set '{name}', which is left out.")
        else:
            design.subsets[name] = dict.fromkeys(roles, design.add(list_name, tests)) | own
    if not design.subsets:
        raise InputError("The key has no test in the protocol's languages and durations.")
