"""Checks of a plan as a whole, which stop a run."""

from collections.abc import Mapping
from itertools import product

import numpy as np
import polars as pl

from evalframe.errors import InputError, Problems, counted, some, suggestion
from evalframe.formats.languages import check_languages
from evalframe.plan.full import FullSet
from evalframe.plan.jobs import Job, Plan, describe_unusable
from evalframe.plan.roles import is_grouped, learnt_from, training_lists
from evalframe.scores.normalization import SNorm
from evalframe.stage import CLASS, Model, Trained

DROP_REMEDY = "Correct the input, or set drop_unusable = true to leave such trials out."


def unusable_error(unusable: Mapping[str, str], stage: str = "") -> InputError:
    what = counted(len(unusable), "unusable utterance") + (f" at the {stage} stage" if stage else "")
    return InputError(f"{what}:{describe_unusable(unusable)}\n  {DROP_REMEDY}")


def check_sizes(plan: Plan) -> None:
    """Raise InputError if a class has no trials, or a list is too small for its stage. A point only fails."""
    problems = Problems()
    for group in plan.groups:
        for trial_set in group.sets:
            with problems.caught():
                trial_set.check_listed()
        for full, job in product([one for one in group.sets[:1] if isinstance(one, FullSet)], group.jobs):
            with problems.caught(f"System {job.name}: "), plan.failures.caught(job.name):
                _check_matrix(full, job)
        for job in (whole for whole in group.jobs if whole.folds is not None):
            with problems.caught(f"System {job.name}: "), plan.failures.caught(job.name):
                _check_folds(job)
        for job in (part for whole in group.jobs for part in whole.parts):
            part = f", part {job.system.split} = '{job.part}'" if job.system.split else f", {job.part}" * bool(job.part)
            for role in job.lists:
                with problems.caught(f"System {job.name}{part}: "), plan.failures.caught(job.name):
                    _check_list(job, role)
    problems.raise_if_any()


def _check_matrix(full: FullSet, job: Job) -> None:
    recordings = job.source.recordings(full.tests)
    if len(twice := full.tests.filter(recordings.is_duplicated() & recordings.is_not_null())):
        raise InputError(f"some tests are the same recording, which would count twice: {some(twice.to_list())}.")
    if job.system.enroll:
        enrolment = job.lists["enroll"]
        speakers = enrolment["speaker"].fill_null(full.key.meta.describe(enrolment["utt"], "speaker"))
        both = enrolment.with_columns(own=speakers).join(full.ids["model"], left_on="model", right_on="id")
        if len(other := both.filter(pl.col("own").str.to_lowercase() != pl.col("speaker_right").str.to_lowercase())):
            names = some(other["model"].unique().sort().to_list())
            raise InputError(f"its own enrolment gives these models another speaker than the protocol's: {names}.")


def _check_folds(job: Job) -> None:
    enrolment = job.lists["enroll"]
    in_one = (pl.col("fold").n_unique().over("model") == 1) & pl.col("fold").is_not_null()
    if len(alone := enrolment.filter(in_one)["model"].unique().sort()):
        raise InputError(
            f"all usable utterances of {some(alone.to_list())} fall into one fold, which would leave nothing to train "
            f"on. A language needs several values of fold_by, which is '{job.protocol.fold_by}'."
        )


def _check_list(job: Job, role: str) -> None:
    table, stage = job.lists[role], training_lists(job.system).get(role, [None])[0]
    if table.is_empty():
        if role != "enroll":  # then there are no trials either, which is said elsewhere
            advice = " Do that list and the trials spell the value alike?" if job.system.split else ""
            raise InputError(f"its {job.list_name(role)} list has no usable utterance.{advice}")
        return
    norm, grouped = job.system.norm, is_grouped(role, job.system)
    needed = "model" if grouped else stage.class_column if stage else None
    if needed and len(nameless := table.filter(pl.col(needed).is_null())):
        column = job.protocol.task if needed in ("model", CLASS) else needed
        raise InputError(
            f"its {job.list_name(role)} list needs a {column} for every utterance, and "
            f"{some(nameless['utt'].to_list())} have none. Add a {column} column to the list or the manifest."
        )
    if stage:
        _check_training(stage, table)
    if job.of_languages:
        _check_languages(job, role)
    elif norm and role.endswith("cohort"):
        members = table["model" if grouped else "utt"].n_unique()
        if members < 2:
            raise InputError(f"its {role} has one member, and a deviation needs at least two.")
        if members < (norm.highest or 0):
            raise InputError(
                f"norm.top is {norm.highest:,}, and its cohort has only {members:,} members. "
                'Lower top, name a larger cohort, or take all of it with norm = "s".'
            )
        if isinstance(norm, SNorm) and job.system.model.reads_frames and members < len(table):
            raise InputError("a cohort of means has no frames to score. Use one member per utterance.")
    if role in ("enroll", "t_cohort") and type(job.system.model).check_enrolment is not Model.check_enrolment:
        sizes = table.group_by("model").len().sort("model")
        if role == "t_cohort" and isinstance(norm, SNorm):
            sizes = sizes.with_columns(len=1)
        background: int | np.ndarray = len(job.lists.get("background", ()))
        if job.of_languages and background:  # a language's own utterances are not among its negatives
            own = job.lists["background"].group_by("model").len("own")
            background -= sizes.join(own, on="model", how="left", maintain_order="left")["own"].fill_null(0).to_numpy()
        try:
            job.system.model.check_enrolment(sizes["model"].to_list(), sizes["len"].to_numpy(), background)
        except InputError as error:
            advice = ' These are cohort models: see cohort_by = "speaker".' if role == "t_cohort" else ""
            advice = " A member of an S-norm cohort is one vector." if advice and isinstance(norm, SNorm) else advice
            raise InputError(f"{error}{'' if job.of_languages else advice}") from error


def _check_training(stage: Trained, table: pl.DataFrame) -> None:
    column = stage.class_column or CLASS
    for name in stage.chosen_classes:
        if name.lower() not in (known := table[column].unique().sort()).str.to_lowercase():
            raise InputError(f"'{stage.kind}' has no utterance of '{name}' to learn from. {suggestion(name, known)}")
    table = learnt_from(stage, table)
    stage.check_training(len(table), table[column].n_unique())


def _check_languages(job: Job, role: str) -> None:
    table, norm, enrolled = job.lists[role], job.system.norm, job.lists["enroll"]["model"].unique().sort()
    if role == "enroll":
        further = job.lists["t_cohort"]["model"].n_unique() if "t_cohort" in job.lists else 0
        check_languages("it", max(len(enrolled), further))
        if job.system.model.gives_likelihoods and not norm and len(enrolled) < 2:
            raise InputError("its likelihoods become ratios among languages, and only one is enrolled.")
        if norm and norm.per_test and len(enrolled) + further < 3:
            raise InputError("T-norm needs two other languages. Name a t_cohort of further ones, or leave it out.")
    if role in ("background", "z_cohort"):
        largest = table.drop_nulls(CLASS).join(enrolled.to_frame(), on="model")["model"].value_counts(sort=True)
        if len(largest) and len(table) - largest["count"][0] < (2 if role == "z_cohort" else 1):
            raise InputError(f"its {job.list_name(role)} list needs other languages than {largest['model'][0]}.")
