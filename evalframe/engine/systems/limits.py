"""Refusing a system that is too large for the workers, as soon as the length of its vectors is known.

Lists are read block by block, but for an SVM's background, the statistics of a few transforms, and one class's vectors.
"""

from collections.abc import Iterator
from functools import partial
from operator import mul

import polars as pl

from evalframe.engine.systems.enrolment import background_need
from evalframe.engine.work.points import alone
from evalframe.engine.work.room import Need
from evalframe.engine.work.shapes import Engine
from evalframe.errors import InputError
from evalframe.plan.jobs import Job, Plan
from evalframe.plan.roles import is_grouped, learnt_from, training_lists
from evalframe.plan.sources import VectorSource
from evalframe.stage import Extractor, Trained

MAX_UTTERANCES = 20_000_000  # of any list: the client holds its ids
SMALL_LIST_BYTES = 64 << 20  # no class of such a list is worth counting


def check_limits(engine: Engine, plan: Plan) -> None:
    """Before any audio or vector is read. A point of a sweep only fails."""
    for job in _jobs(plan):
        with alone(plan, job.name), engine.working_for(job.name):
            _check_lists(job)
            _check_extractor(engine, job)
    for whole in _jobs(plan.usable().with_subsets()):
        if length := _foreseen_length(whole):
            with alone(plan, whole.name):
                for job in whole.parts:
                    with engine.working_for(job.name, part=job.part):
                        for stage, _, own_length in _learners(job, length):
                            stage.check_length(own_length)
                        _check_memory(engine, job, length)


def check_extracted(engine: Engine, job: Job, length: int) -> None:
    """For vectors whose length was not known until they were made."""
    if not _foreseen_length(job):
        _check_memory(engine, job, length)


def _jobs(plan: Plan) -> list[Job]:
    return [job for group in plan.alive().groups for job in group.jobs]


def _check_lists(job: Job) -> None:
    for role, table in job.lists.items():
        if len(table) > MAX_UTTERANCES:
            raise InputError(
                f"Its {job.list_name(role)} list has {len(table):,} utterances, and the limit is {MAX_UTTERANCES:,}. "
                "Name a shorter list."
            )


def _check_extractor(engine: Engine, job: Job) -> None:
    if isinstance(extractor := job.system.extractor, Extractor) and (features := job.system.features):
        size = extractor.training_bytes(features.dimension)
        engine.require_memory(Need(f"Training '{extractor.kind}'", size, lambda _: "choose a smaller size"))


def _foreseen_length(job: Job) -> int | None:
    """None where there is only a guess or a bound, since no job may be refused on that."""
    if isinstance(job.source, VectorSource):
        return job.source.dimension
    extractor, features = job.system.extractor, job.system.features
    if not (features and isinstance(extractor, Extractor)) or extractor.reads_tokens:
        return None
    is_guess = type(extractor).footprint is Extractor.footprint
    return None if is_guess else extractor.footprint(features.dimension).length


def _lengths(job: Job, length: int | None) -> dict[str, int]:
    """Of the vectors that reach each transform and the model, by their slots, as far as that is known."""
    lengths = {}
    for position, transform in enumerate(job.system.transforms):
        if length:
            lengths[f"transforms.{position}"], length = length, transform.length_after(length)
    return lengths | ({"model": length} if length else {})


def _learners(job: Job, length: int) -> Iterator[tuple[Trained, pl.DataFrame, int]]:
    """Each stage that learns from vectors, with its list and their length."""
    lengths = _lengths(job, length)
    for role, (stage, _) in training_lists(job.system).items():
        if role in job.lists and (slot := role.rpartition(".")[0]) in lengths:
            yield stage, learnt_from(stage, job.lists[role]), lengths[slot]


def _check_memory(engine: Engine, job: Job, length: int) -> None:
    for need in _needs(job, length):
        engine.require_memory(need)


def _needs(job: Job, length: int) -> Iterator[Need]:
    for stage, table, own_length in _learners(job, length):
        bytes_of = partial(stage.gathered_bytes, dimension=own_length)
        yield Need.of_list(f"Training '{stage.kind}'", len(table), own_length, bytes_of)
        if stage.class_column:
            yield from _largest_class(f"Training '{stage.kind}' on", table[stage.class_column], own_length)
    if model_length := _lengths(job, length).get("model"):
        if job.system.model.needs_background:
            yield background_need(job.system.model, len(job.lists["background"]), model_length)
        for role, table in job.lists.items():
            if role == "enroll" or is_grouped(role, job.system):
                yield from _largest_class("Enrolling", table["model"], model_length)


def _largest_class(doing: str, classes: pl.Series, length: int) -> Iterator[Need]:
    """A task takes a speaker, a language or a model whole, and makes a copy of it."""
    if 4 * length * len(classes) > SMALL_LIST_BYTES:
        name, rows = classes.value_counts(name="#").top_k(1, by=["#", classes.name]).row(0)
        yield Need.of_list(f"{doing} {name}", rows, length, partial(mul, 8 * length))
