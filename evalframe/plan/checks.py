"""Checks of a plan as a whole: what stops a run, and what only deserves a warning."""

from collections import Counter
from collections.abc import Iterator, Mapping

import polars as pl

from evalframe.errors import InputError, Problems, counted, some
from evalframe.plan.jobs import Group, Job, Plan, describe_unusable, training_lists
from evalframe.plan.sources import AudioSource

DROP_REMEDY = "Correct the input, or set drop_unusable = true to leave such trials out."


def unusable_error(unusable: Mapping[str, str], stage: str = "") -> InputError:
    what = counted(len(unusable), "unusable utterance") + (f" at the {stage} stage" if stage else "")
    return InputError(f"{what}:{describe_unusable(unusable)}\n  {DROP_REMEDY}")


def check_sizes(plan: Plan) -> None:
    """Raise InputError if a class has no trials, or a list is too small for its stage."""
    problems = Problems()
    for group in plan.groups:
        for trial_set in group.sets:
            with problems.caught():
                trial_set.check_classes(len(trial_set.table), int(trial_set.table["label"].sum()), trial_set.dropped)
        for job in group.jobs:
            for role in job.lists:
                with problems.caught(f"System {job.name}: "):
                    _check_list(job, role)
    problems.raise_if_any()


def _check_list(job: Job, role: str) -> None:
    table, stage = job.lists[role], training_lists(job.system).get(role, [None])[0]
    if table.is_empty():
        if role != "enroll":  # then there are no trials either, which is said elsewhere
            raise InputError(f"its {role} list has no usable utterance.")
        return
    needed = "model" if role == "t_cohort" else stage.class_column if stage else None
    if needed and len(nameless := table.filter(pl.col(needed).is_null())):
        column = "speaker" if needed == "model" else needed
        raise InputError(
            f"its {role} list needs a {column} for every utterance, and {some(nameless['utt'].to_list())} "
            f"have none. Add a {column} column to the list or the manifest."
        )
    if stage:
        stage.check_training(len(table), table[stage.class_column or "speaker"].n_unique())
    if role.endswith("cohort") and table["model" if role == "t_cohort" else "utt"].n_unique() < 2:
        raise InputError(f"its {role} has one member, and a deviation needs at least two.")
    if role in ("enroll", "t_cohort"):
        sizes = table.group_by("model").len().sort("model")
        background = len(job.lists.get("background", ()))
        try:
            job.system.model.check_enrolment(sizes["model"].to_list(), sizes["len"].to_numpy(), background)
        except InputError as error:
            advice = ' These are cohort models: see cohort_by = "speaker".' if role == "t_cohort" else ""
            raise InputError(f"{error}{advice}") from error


def find_warnings(plan: Plan) -> list[str]:
    warnings = []
    for group in plan.groups:
        for job in group.jobs:
            warnings += [*_leaks(group, job), *_sample_rates(job)]
    return list(dict.fromkeys(warnings))


def _leaks(group: Group, job: Job) -> Iterator[str]:
    enrolment, tests = job.lists["enroll"], group.pairs["test"].unique()
    # Where no speaker is given, as in Kaldi's spk2utt, a model is usually named after its speaker.
    evaluated = {"utt": {*enrolment["utt"], *tests}, "speaker": set(enrolment["speaker"].fill_null(enrolment["model"]))}
    if job.manifest:
        evaluated["speaker"] |= set(job.manifest.speakers(tests, group.sets[0].key.matching))
    for role, table in job.lists.items():
        if role == "enroll" or (role != "background" and table.equals(job.lists.get("background", table[:0]))):
            continue
        for column, noun in (("speaker", "evaluation speaker"), ("utt", "evaluation utterance")):
            if shared := sorted(evaluated[column] & set(table[column].drop_nulls())):
                name = "cohort" if role.endswith("cohort") else role
                yield f"The {name} list holds {counted(len(shared), noun)}, which biases the result: {some(shared)}."
                break
    own = group.pairs.join(enrolment, left_on=["model", "test"], right_on=["model", "utt"], how="semi")
    if len(own):
        pairs = [" ".join(pair) for pair in own.sort("model", "test").head(99).iter_rows()]
        yield f"In {counted(len(own), 'trial')} a model meets its own enrolment utterance: {some(pairs, len(own))}."


def _sample_rates(job: Job) -> Iterator[str]:
    if not (isinstance(job.source, AudioSource) and job.system.features):
        return
    rates = Counter(probe.rate for _, probe in job.source.found.values() if probe.rate)
    if len(rates) > 1:
        mix = ", ".join(f"{count:,} at {rate} Hz" for rate, count in sorted(rates.items()))
        yield f"The recordings have mixed sample rates: {mix}. Each is resampled to its system's rate."
    if rates and min(rates) / 2 < (highest := job.system.features.highest_frequency):
        yield (
            f"System {job.name} analyses up to {highest:g} Hz, but recordings at {min(rates)} Hz hold "
            f"nothing above {min(rates) / 2:g} Hz. Lower features.rate."
        )
