"""The lists of a speaker task, whose training speakers are never evaluated."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from evalframe.corpus.drafts import Design
from evalframe.corpus.folders import COHORT_SHARE, MAX_BACKGROUND, MAX_COHORT, MIN_SPEAKERS, spread, turn
from evalframe.corpus.layouts import Layout
from evalframe.corpus.parts import IS_TARGET, UTT_OF_TEST, Found
from evalframe.corpus.training import PLACE, apart_from
from evalframe.errors import InputError, counted, some

MIN_TRAINING_SPEAKERS = 4  # two for the background, and two for the cohort
HELD_OUT_SHARE = 1 / 3
TAKEN_AT_ONCE = 10  # utterances of a speaker, so that a capped background still shows how a speaker varies
IS_INVENTED = "#is invented"
DERIVED = {"gender", "language", "num_enroll_segs", "phone_num_match"}


def with_speakers(part: Found) -> Found:
    """A target trial passes a speaker on to its other side, and a model to its enrolment.

    Those whom no list names are called after a model. What no target trial reaches stays unknown.
    """
    if part.trials is None or part.enrolment is None:
        return part
    recordings = part.recordings.with_columns(node=pl.coalesce(PLACE, "utt"))
    models = part.enrolment.unique("model", keep="first").select(
        "model", "speaker", "gender", node="#" + pl.col("model")
    )
    targets = part.trials.filter(IS_TARGET).select("model", utt=UTT_OF_TEST, target=True)
    edges = pl.concat([targets, part.enrolment.select("model", "utt", target=False)])
    edges = edges.join(recordings.select("utt", "node"), on="utt")
    models = models.with_columns(has_target=pl.col("model").is_in(targets["model"].implode()))
    nodes = pl.concat([recordings, models], how="diagonal")
    names = pl.Enum(nodes["node"].unique())
    first, second, own = (one.cast(names).to_physical() for one in ("#" + edges["model"], edges["node"], nodes["node"]))
    graph = coo_array((np.ones(len(edges)), (first, second)), shape=(len(names.categories),) * 2)
    nodes = nodes.with_columns(group=connected_components(graph, directed=False)[1][own.to_numpy()])
    after_a_model = f"{part.name}-" + pl.col("model").filter("has_target").min().over("group")
    named = pl.coalesce("speaker", pl.col("speaker").min().over("group"))
    nodes = nodes.with_columns(
        pl.coalesce(named, after_a_model),
        (named.is_null() & after_a_model.is_not_null()).alias(IS_INVENTED),
        pl.coalesce("gender", pl.col("gender").min().over("group")),
    )
    return replace(part, recordings=nodes.head(len(recordings)).select(*part.recordings.columns, IS_INVENTED))


def design_speakers(
    layout: Layout, parts: Sequence[Found], others: Sequence[pl.DataFrame], seed: int, notes: list[str]
) -> Design:
    """`others` are the recordings of the background corpora."""
    random = np.random.default_rng(seed)
    evaluated = [part for part in parts if part.trials is not None]
    speech = [*(part.recordings for part in parts if part.trials is None), *others]
    training = _disjoint(speech, evaluated)
    if others and not _is_enough(training):
        raise InputError(f"--background needs {MIN_TRAINING_SPEAKERS} speakers who are not evaluated.")
    has_main_part = not all(part.development for part in evaluated)
    if has_main_part and not others and not _is_enough(training.drop_nulls("speaker")):
        developed = [part for part in evaluated if part.development]
        evaluated = [part for part in evaluated if not part.development]
        training = _disjoint([*speech, *(part.recordings for part in developed)], evaluated)
        notes += [f"The part '{part.name}' trains. With --background it is evaluated too." for part in developed]
    if is_reduced := not _is_enough(training):
        evaluated, training = _held_out(evaluated, random, notes)
    if others:
        notes += _unnamed_notes(evaluated, training)
    if count := training["speaker"].null_count():
        notes.append(
            f"No speaker is known for {counted(count, 'training recording')}. Each counts as a speaker of its own, and "
            "is trusted to be none of the evaluated ones."
        )
    training = training.with_columns(pl.col("speaker").fill_null(pl.col("utt")))

    design = Design([*(part.recordings for part in evaluated), training])
    _add_training(design, training, random, notes)
    wanted = [*layout.settings.by, *layout.settings.cost.equalize]
    for part in evaluated:
        assert part.trials is not None and part.enrolment is not None
        words = (part.name,) * (len(evaluated) > 1 or part.development)
        ending, trials = "".join(f"-{word}" for word in words), _with_conditions(part, wanted)
        if unknown := [name for name in layout.settings.cost.equalize if name in DERIVED and name not in trials]:
            notes.append(
                f"The tables of '{part.name}' do not give every trial its {some(unknown)}, which the cost is equalized "
                "over. Add those that describe its enrolment and its tests. For pooled figures, which do not compare "
                "with published ones, give --override 'protocol.cost.equalize=[]'."
            )
        own = {"trials": design.add(f"trials{ending}", trials.drop(UTT_OF_TEST, IS_TARGET))}
        if not part.own_models:
            own["enroll"] = design.add(f"enroll{ending}", part.enrolment.select("model", "utt"))
        by = [name for name in layout.settings.by if name in trials]
        design.sets[(*words, *["reduced"] * is_reduced)] = own | ({"by": by} if by else {})
    return design


def _disjoint(speech: Sequence[pl.DataFrame], evaluated: Sequence[Found]) -> pl.DataFrame:
    return apart_from(speech, [part.recordings for part in evaluated], "speaker")


def _unnamed_notes(evaluated: Sequence[Found], training: pl.DataFrame) -> list[str]:
    """Only names keep an evaluated speaker's other recordings from training."""
    tested = pl.concat((part.recordings for part in evaluated), how="diagonal")
    unnamed = {
        "evaluated recording": (tested[IS_INVENTED] | tested["speaker"].is_null()).sum(),
        "training recording": training[IS_INVENTED].sum(),
    }
    return [
        f"No table names the speaker of {counted(int(count), noun)}, so evaluated speakers may train unnoticed through "
        "--background, which biases the result. Add that corpus's model key or table of speakers, if it has one."
        for noun, count in unnamed.items()
        if count
    ]


def _is_enough(training: pl.DataFrame) -> bool:
    return training["speaker"].fill_null(training["utt"]).n_unique() >= MIN_TRAINING_SPEAKERS


def _held_out(
    parts: Sequence[Found], random: np.random.Generator, notes: list[str]
) -> tuple[list[Found], pl.DataFrame]:
    """Some speakers train and lose their trials. So does a recording of no known speaker, which may be theirs."""
    speakers = pl.concat(part.recordings["speaker"] for part in parts).drop_nulls().unique().sort()
    if len(speakers) < MIN_SPEAKERS:
        raise InputError(
            f"The corpus has no training speech, and only {counted(len(speakers), 'known speaker')} to take some from. "
            "Name other corpora with --background."
        )
    count = max(int(HELD_OUT_SHARE * len(speakers)), MIN_TRAINING_SPEAKERS)
    is_held = pl.col("speaker").is_in(speakers.gather(random.permutation(len(speakers))[:count]).implode())
    reduced, kept = [], []
    for part in parts:
        assert part.trials is not None and part.enrolment is not None
        recordings = part.recordings.filter(~is_held)
        is_left = pl.col("utt").is_in(recordings["utt"].implode())
        enrolment = part.enrolment.filter(is_left.all().over("model"))
        trials = part.trials.filter(
            pl.col("model").is_in(enrolment["model"].implode()), pl.col(UTT_OF_TEST).is_in(recordings["utt"].implode())
        )
        reduced.append(replace(part, recordings=recordings, trials=trials, enrolment=enrolment))
        kept.append(f"{len(trials):,} of the {len(part.trials):,} trials of '{part.name}'")
    notes.append(
        f"These are not the corpus's own trial lists, so their figures do not compare with published ones. It has no "
        f"other speech to train on, so {count:,} of its {len(speakers):,} speakers train and are not evaluated. That "
        f"leaves {' and '.join(kept)}. For all trials, name training corpora with --background."
    )
    return reduced, _disjoint([part.recordings.filter(is_held) for part in parts], reduced)


def _add_training(design: Design, training: pl.DataFrame, random: np.random.Generator, notes: list[str]) -> None:
    shuffled = training[random.permutation(len(training))]
    speakers = shuffled["speaker"].unique().sort()
    speakers = speakers.gather(random.permutation(len(speakers)))
    shuffled = shuffled.with_columns(rank=pl.col("speaker").cast(pl.Enum(speakers)).to_physical())
    in_cohort = pl.col("rank") < int(np.clip(COHORT_SHARE * len(speakers), 2, MAX_COHORT))
    rest = (
        shuffled.filter(~in_cohort).sort(turn() // TAKEN_AT_ONCE, "rank", maintain_order=True).select("utt", "speaker")
    )
    design.shared["background"] = design.add("background", rest.head(MAX_BACKGROUND).sort("utt"))
    design.shared["cohort"] = design.add("cohort", spread(shuffled.filter(in_cohort), MAX_COHORT))
    if len(rest) > MAX_BACKGROUND:
        notes.append(
            f"The background has {MAX_BACKGROUND:,} of {len(rest):,} training recordings, which suits an SVM. To train "
            f"on all, give --override protocol.background={design.add('training', rest.sort('utt'))}."
        )


def _with_conditions(part: Found, wanted: Sequence[str]) -> pl.DataFrame:
    """The trials with the wanted columns that the key lacks, where the enrolment's recordings tell them."""
    assert part.trials is not None and part.enrolment is not None
    enrolled = part.enrolment.select("model", "utt").join(part.recordings, on="utt").group_by("model")
    models = enrolled.agg("phone", pl.col("gender", "language").min(), num_enroll_segs=pl.len())
    phones = part.recordings.select(pl.col("utt").alias(UTT_OF_TEST), test_phone="phone")
    derived = part.trials.select("model", UTT_OF_TEST).join(models, on="model", how="left", maintain_order="left")
    derived = derived.join(phones, on=UTT_OF_TEST, how="left", maintain_order="left")
    same_phone = pl.col("phone").list.contains(pl.col("test_phone")).replace_strict({True: "Y", False: "N"})
    is_told = pl.col("test_phone").is_not_null() & (
        pl.col("phone").list.drop_nulls().list.len() == pl.col("num_enroll_segs")
    )
    derived = derived.with_columns(phone_num_match=pl.when(is_told).then(same_phone))
    known = DERIVED.difference(part.trials.columns)
    columns = (derived[name] for name in dict.fromkeys(wanted) if name in known)
    return part.trials.with_columns(column for column in columns if not column.has_nulls())
