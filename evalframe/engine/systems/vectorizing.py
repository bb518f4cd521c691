"""Every trained system's vectors, and the plan without the utterances that give none."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from evalframe.engine.systems.extraction import extract
from evalframe.engine.systems.limits import check_limits
from evalframe.engine.systems.pools import Pools
from evalframe.engine.systems.tables import GroupTables, Tables
from evalframe.engine.work.points import for_each
from evalframe.engine.work.shapes import Engine
from evalframe.plan.checks import check_sizes, unusable_error
from evalframe.plan.jobs import Job, Plan

PoolsKey = tuple[Any, ...]  # a system's groups share pools if they have the same sources


def extract_vectors(engine: Engine, plan: Plan) -> tuple[Plan, list[GroupTables]]:
    """The plan without whatever proved unusable, and the vectors of each group."""
    check_limits(engine, plan)
    plan, pools = _load(engine, plan)
    return _extract(engine, plan, pools)


def _load(engine: Engine, plan: Plan) -> tuple[Plan, dict[PoolsKey, Pools]]:
    """Subsets are then drawn from what is left."""
    systems = plan.experiment.trained
    found = _Unusable(plan, "features" if any(one.features or one.tokens for one in systems.values()) else "vectors")
    pools: dict[PoolsKey, Pools] = {}

    def load(name: str) -> None:
        for key, own in _pools(engine, plan, name).items():
            pools[key] = own
            with engine.working_for(name):
                unusable = own.load()
            found.note(name, unusable)

    for_each(engine, plan, list(systems), load)
    unusable = {**plan.unusable, **found.of_survivors()}
    return _checked(_without(plan, unusable, found.stage).with_subsets(), unusable), pools


def _extract(engine: Engine, plan: Plan, pools: Mapping[PoolsKey, Pools]) -> tuple[Plan, list[GroupTables]]:
    found = _Unusable(plan, "vectors")
    tables: list[GroupTables] = [{} for _ in plan.groups]

    def extract_all(name: str) -> None:
        for group, of_group in zip(plan.groups, tables, strict=True):
            for job in group.job(name).parts:
                with engine.working_for(name, part=job.part):
                    own, needed = pools[_pools_key(job)], pl.concat(group.utterance_lists(job))
                    vectors = extract(engine, own, job.system, job.lists, needed, others_too=not job.part)
                found.note(name, vectors.unusable)
                of_group[name, job.part] = Tables(engine, own, vectors)

    for_each(engine, plan, list(plan.experiment.trained), extract_all)
    unusable = found.of_survivors()
    return _checked(_without(plan, unusable, found.stage), unusable), tables


class _Unusable:
    """The utterances that each system finds unusable at one `stage`, beyond those that the plan knows."""

    def __init__(self, plan: Plan, stage: str) -> None:
        self._plan, self.stage = plan, stage
        self._found: dict[str, dict[str, str]] = {name: {} for name in plan.experiment.trained}

    def note(self, name: str, unusable: Mapping[str, str]) -> None:
        """Unless they may be dropped, they fail a point at once. Those of whole systems are reported together."""
        experiment = self._plan.experiment
        new = {utt: why for utt, why in unusable.items() if utt not in self._plan.unusable}
        if new and name in experiment.sweep.points and not experiment.drop_unusable:
            raise unusable_error(new, self.stage)
        self._found[name].update(new)

    def of_survivors(self) -> dict[str, str]:
        """A point that has failed takes no utterance from the others."""
        failures = self._plan.failures
        return {utt: why for name, own in self._found.items() if name not in failures for utt, why in own.items()}


def _pools(engine: Engine, plan: Plan, name: str) -> dict[PoolsKey, Pools]:
    jobs: dict[PoolsKey, Job] = {}
    lists: dict[PoolsKey, list[pl.Series]] = {}
    for group in plan.groups:
        job = group.job(name)
        jobs[key := _pools_key(job)] = job
        lists.setdefault(key, []).extend(group.utterance_lists(job))
    return {key: Pools(engine, job, lists[key]) for key, job in jobs.items()}


def _pools_key(job: Job) -> PoolsKey:
    return job.name, *job.sources.values()


def _without(plan: Plan, unusable: Mapping[str, str], stage: str) -> Plan:
    if unusable and not plan.experiment.drop_unusable:
        raise unusable_error(unusable, stage)
    return plan.alive().without(unusable) if unusable else plan.alive()


def _checked(plan: Plan, dropped: Mapping[str, str]) -> Plan:
    """A list that lost utterances may now be too small."""
    if dropped:
        check_sizes(plan)
    return plan.alive()
