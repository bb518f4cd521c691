"""The systems that evalframe trains: from their lists to each one's column of scores."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from evalframe.engine import cohorts
from evalframe.engine.artifact import Artifact
from evalframe.engine.enrolment import StoredBackground, enroll, prepare_background, same_speaker
from evalframe.engine.extraction import extract
from evalframe.engine.parts import Part, score_parts
from evalframe.engine.pools import Pools
from evalframe.engine.scoring import Scorer, prepared
from evalframe.engine.shapes import Engine
from evalframe.engine.tables import Tables
from evalframe.engine.trials import StoredTrials
from evalframe.formats.numbering import places
from evalframe.plan.checks import check_sizes, unusable_error
from evalframe.plan.jobs import Group, Job, Plan
from evalframe.plan.sources import Source
from evalframe.scores.normalization import SNorm
from evalframe.stage import Trained

GroupTables = Mapping[tuple[str, str | None], Tables]  # by system and part


def extract_vectors(engine: Engine, plan: Plan) -> tuple[Plan, list[GroupTables]]:
    """The plan without whatever proved unusable, and the vectors of each group."""
    pools = _pools(engine, plan)
    unusable = dict(plan.unusable)
    for (name, _), system_pools in pools.items():
        with engine.working_for(name):
            unusable |= system_pools.load()
    plan = _dropping(
        plan, unusable, "features" if any(s.features for s in plan.experiment.trained.values()) else "vectors"
    )

    tables: list[GroupTables] = []
    faults: dict[str, str] = {}
    for group in plan.groups:
        tables.append(of_group := {})
        for job in (part for whole in group.jobs for part in whole.parts):
            with engine.working_for(job.name, part=job.part):
                own, needed = pools[job.name, job.source], pl.concat(group.utterance_lists(job))
                vectors = extract(engine, own, job.system, job.lists, needed, others_too=not job.part)
            of_group[job.name, job.part] = Tables(engine, own, vectors)
            faults |= {utt: why for utt, why in vectors.unusable.items() if utt not in unusable}
    return _dropping(plan, faults, "vectors"), tables


def _pools(engine: Engine, plan: Plan) -> dict[tuple[str, Source], Pools]:
    lists: dict[tuple[str, Source], list[pl.Series]] = {}
    for group in plan.groups:
        for job in group.jobs:
            lists.setdefault((job.name, job.source), []).extend(group.utterance_lists(job))
    systems = plan.experiment.trained
    return {(name, source): Pools(engine, systems[name], source, utts) for (name, source), utts in lists.items()}


def _dropping(plan: Plan, unusable: Mapping[str, str], stage: str) -> Plan:
    if not unusable:
        return plan
    if not plan.experiment.drop_unusable:
        raise unusable_error(unusable, stage)
    check_sizes(plan := plan.without(unusable))
    return plan


def score_system(
    engine: Engine, group: Group, whole: Job, extracted: GroupTables, trials: StoredTrials
) -> dict[str, Artifact]:
    """`scores`, `models` and each role's vectors. The names of a split system's end in a colon and the part."""
    parts = []
    artifacts: dict[str, Artifact] = {}
    for job in whole.parts:
        ids, numbers = {"model": trials.models, "test": trials.tests}, {}
        if job.part:
            own = {"model": job.lists["enroll"]["model"], "test": group.tests_of(job)}
            own = {side: ids[side].filter(ids[side].is_in(own[side].implode())) for side in own}
            ids, numbers = own, {side: places(ids[side], own[side]) for side in own}
        with engine.working_for(job.name, part=job.part):
            system = _System(engine, job, extracted[job.name, job.part], ids)
            parts.append(Part(system.scorer(system.models, "test"), system.statistics(ids["model"]), numbers))
        made = system.vectors | {"models": system.models}
        artifacts |= {":".join(filter(None, [name, job.part])): one for name, one in made.items()}
    with engine.working_for(whole.name):
        return artifacts | {"scores": score_parts(engine, parts, whole.system.norm, trials)}


class _System:
    """A job's transforms and model trained, and its `models` enrolled."""

    def __init__(self, engine: Engine, job: Job, tables: Tables, ids: Mapping[str, pl.Series]) -> None:
        self._engine, self._tables, self._lists = engine, tables, job.lists
        self._model, self._norm = job.system.model, job.system.norm
        for position, transform in enumerate(job.system.transforms):
            tables.add_transform(transform, *self._learning_lists(f"transforms.{position}"))
        self._utts = {role: one["utt"].unique().sort() for role, one in job.lists.items() if "." not in role}
        self._utts["test"] = ids["test"]
        self.vectors = {role: tables.table(utts, role != "background") for role, utts in self._utts.items()}
        self._background = self._shared_by_models()
        self.models = self._enrolled("enroll", order=ids["model"])

    def _learning_lists(self, slot: str) -> tuple[pl.DataFrame | None, pl.DataFrame | None]:
        return self._lists.get(f"{slot}.train"), self._lists.get(f"{slot}.adapt")

    def _shared_by_models(self) -> StoredBackground:
        model, background = self._model, StoredBackground()
        if model.needs_background:
            background = prepare_background(self._engine, model, self.vectors["background"])
        if model.extractor:
            return replace(background, state=self._tables.extracted.state)
        if isinstance(model, Trained):
            return replace(background, state=self._tables.train(model, *self._learning_lists("model"))[1])
        return background

    def _means(self, role: str) -> Artifact:
        """The mean vector of each of a list's models."""
        members = self._lists[role]
        if (members["model"] == members["utt"]).all():
            return self.vectors[role]
        return self._tables.means(members, self._model.averages_first)

    def _enrolled(self, role: str, as_means: bool = False, order: pl.Series | None = None) -> Artifact:
        members, vectors, own_speech = self._lists[role], self.vectors[role], None
        if role != "enroll" and self._model.needs_background:
            own_speech = same_speaker(members, self._lists["background"])
        if as_means or self._model.averages_first:
            members, vectors = members.with_columns(utt="model"), self._means(role)
        members = members.unique("model") if as_means else members
        return enroll(self._engine, self._model, members, vectors, self._background, own_speech, order)

    def scorer(self, models: Artifact, role: str) -> Scorer:
        if self._model.reads_frames:
            return Scorer(self._model, models, self._tables.frames(self._utts[role]), self._background)
        as_means = role == "z_cohort" and isinstance(self._norm, SNorm)
        tests = prepared(
            self._engine, self._model, self._background, self._means(role) if as_means else self.vectors[role]
        )
        return Scorer(self._model, models, tests, self._background)

    def statistics(self, models: pl.Series) -> dict[str, Artifact]:
        engine, norm, statistics = self._engine, self._norm, {}
        if norm and norm.per_model:
            scorer = self.scorer(self.models, "z_cohort")
            statistics["model"] = cohorts.model_statistics(engine, scorer, models, norm.highest)
        if norm and norm.per_test:
            cohort, per_model = self._enrolled("t_cohort", as_means=isinstance(norm, SNorm)), None
            if norm.per_model and not isinstance(norm, SNorm):
                # A cohort model's scores on its own speaker are no impostor scores.
                own_speech = same_speaker(self._lists["t_cohort"], self._lists["z_cohort"])
                scorer = self.scorer(cohort, "z_cohort")
                per_model = cohorts.model_statistics(engine, scorer, cohort.names("model"), skipped=own_speech)
            scorer = self.scorer(cohort, "test")
            statistics["test"] = cohorts.test_statistics(engine, scorer, self._utts["test"], norm.highest, per_model)
        return statistics
