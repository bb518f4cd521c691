"""What in a plan deserves a warning: leaks between its lists, unused utterances, and audio that does not suit."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from evalframe.errors import counted, some
from evalframe.plan.full import FullSet
from evalframe.plan.jobs import Group, Job, Plan
from evalframe.plan.roles import training_lists
from evalframe.plan.sources import AudioSource
from evalframe.stage import CLASS


def find_warnings(plan: Plan) -> list[str]:
    warnings = []
    for group in plan.groups:
        warnings += [text for one in group.sets if isinstance(one, FullSet) for text in _without_targets(one)]
        # The points of a sweep mostly have the same lists, and then the same warnings.
        alike = {_what_warns(job, plan): job for job in group.jobs}
        for job in (replace(job, name=plan.experiment.sweep.name_of(job.name)) for job in alike.values()):
            leaks = _leaks(group, job) if job.folds is None else _loose_folds(job)
            warnings += [*leaks, *_sample_rates(job), *_in_no_part(job), *_unsure_languages(job)]
    return list(dict.fromkeys(warnings))


def _what_warns(job: Job, plan: Plan) -> str:
    learners = [(role, stage.class_column, path) for role, (stage, path) in training_lists(job.system).items()]
    own = {key: value for key, value in job.system if key not in ("transforms", "model")}
    return repr([plan.experiment.sweep.name_of(job.name), own, learners, list(job.lists)])


def _leaks(group: Group, job: Job) -> Iterator[str]:
    tests = pl.concat(one.trials.tests for one in group.sets)
    # A language's enrolment is training data like any other.
    enrolment = job.lists["enroll"].clear() if job.of_languages else job.lists["enroll"]
    # Where no speaker is given, as in Kaldi's spk2utt, a model is usually named after its speaker.
    speakers = [enrolment["speaker"].fill_null(enrolment["model"])]
    speakers += [one.trials.test_speakers for one in group.sets]
    if job.of_languages:
        speakers += [one.key.meta.describe(one.trials.tests, "speaker") for one in group.sets]
    elif job.manifest:
        speakers.append(job.manifest.speakers(tests, group.sets[0].key.matching))
    evaluated = pl.concat(speakers).implode(), job.source.recordings(pl.concat([enrolment["utt"], tests])).implode()
    seen: list[pl.Series] = []
    for role, table in job.lists.items():
        if (role == "enroll" and not job.of_languages) or any(table["utt"].equals(one) for one in seen):
            continue
        seen.append(table["utt"])
        shared = {
            "evaluation speaker": table["speaker"].filter(table["speaker"].is_in(evaluated[0])),
            "evaluation utterance": table["utt"].filter(job.source.recordings(table["utt"]).is_in(evaluated[1])),
        }
        for noun, ids in shared.items():
            if own := ids.unique().sort().to_list():
                name = job.list_name(role)
                yield f"The {name} list holds {counted(len(own), noun)}, which biases the result: {some(own)}."
                break
    for trial_set in group.sets:
        count, shown = trial_set.trials.among(job.own_tests(trial_set.trials.tests))
        if count:
            yield f"In {counted(count, 'trial')} a model meets its own enrolment utterance: {some(shown, count)}."


def _loose_folds(job: Job) -> Iterator[str]:
    column = job.protocol.fold_by
    for role, table in job.lists.items():
        # Another list's utterance that is also enrolled has that one's fold.
        if count := table.filter(pl.col("fold").is_null() | (role == "enroll"))[column].null_count():
            yield (
                f"No {column} is known for {counted(count, 'utterance')} of the {job.list_name(role)} list, so a fold "
                f"may be trained on its own {column}s, which biases the result. Add that column, or set fold_by."
            )


def _unsure_languages(job: Job) -> Iterator[str]:
    """A language that a list spells otherwise would be among its own negatives, or in its own cohort."""
    if not job.of_languages:
        return
    enrolled, learners = {*job.lists["enroll"]["model"].unique()}, training_lists(job.system)
    for role, table in job.lists.items():
        name, spoken = job.list_name(role), {*table["model"].drop_nulls().unique()}
        others, absent = some(sorted(spoken - enrolled)), some(sorted(enrolled - spoken))
        if role == "t_cohort":
            yield f"The T-norm cohort also has these languages, taken to be none of the enrolled ones: {others}."
        elif others and absent and (role not in learners or learners[role][0].class_column in (CLASS, "language")):
            yield f"The {name} list has the languages {others}, and not {absent}. Are they spelled as in the enrolment?"
        if role in ("background", "z_cohort") and (count := table["model"].null_count()):
            yield (
                f"No language is known for {counted(count, 'utterance')} of the {name} list, so they are non-targets "
                "for every language. Add a language column."
            )
    if job.system.norm and job.system.norm.per_test and job.protocol.t_cohort and "t_cohort" not in job.lists:
        yield f"{job.protocol.t_cohort} has only enrolled languages, so it does not extend the T-norm cohort."


def _without_targets(full: FullSet) -> Iterator[str]:
    models = full.ids["model"].join(full.ids["test"], on="speaker", how="anti")["id"].sort()
    if len(models):
        yield f"No test of {full.mention} has the speaker of {counted(len(models), 'model')}: {some(models.to_list())}."


def _in_no_part(job: Job) -> Iterator[str]:
    for role, table in job.lists.items() if job.system.split else ():
        if len(idle := table.join(job.lists["enroll"], on="part", how="anti").drop_nulls("part")):
            yield (
                f"System {job.name} leaves out {counted(len(idle), 'utterance')} of the {job.list_name(role)} list, "
                f"since no model has their {job.system.split}: {some(idle['part'].unique().sort().to_list())}."
            )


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
