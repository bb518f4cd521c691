"""The systems that evalframe trains: from their vectors to each one's column of scores."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from evalframe.engine.lists.trials import StoredTrials
from evalframe.engine.storage.artifact import Artifact
from evalframe.engine.systems import cohorts
from evalframe.engine.systems.enrolment import StoredBackground, enroll, prepare_background, same_class
from evalframe.engine.systems.limits import check_extracted
from evalframe.engine.systems.parts import Part, score_parts
from evalframe.engine.systems.scoring import Scorer, prepared
from evalframe.engine.systems.tables import GroupTables, Tables
from evalframe.engine.work.shapes import Engine
from evalframe.formats.numbering import places, sorted_distinct
from evalframe.plan.jobs import Group, Job
from evalframe.scores.normalization import Norm, SNorm
from evalframe.stage import TokenModel, Trained


def score_system(
    engine: Engine, group: Group, whole: Job, extracted: GroupTables, trials: StoredTrials
) -> dict[str, Artifact]:
    """`scores`, `models` and each role's vectors. The names of a part's or a fold's end in a colon and that."""
    parts, norm = [], whole.system.norm
    artifacts: dict[str, Artifact] = {}
    for job in whole.parts:
        ids, numbers = {"model": trials.models, "test": trials.tests}, {}
        if job.part or job.of_languages:
            enrolled = job.lists["enroll"]["model"].unique().sort()
            own = {"model": enrolled, "test": group.tests_of(job) if job.part else ids["test"]}
            own = {side: ids[side].filter(ids[side].is_in(own[side].implode())) for side in own}
            own |= {"model": enrolled} if job.of_languages else {}  # those with no trial are in the cohort too
            ids, numbers = own, {side: places(ids[side], own[side]) for side in own}
        with engine.working_for(job.name, part=job.part):
            system = _System(engine, job, extracted[job.name, job.part], ids)
            parts.append(Part(*system.scoring(), numbers))
        made = system.vectors | {"models": system.models}
        artifacts |= {":".join(filter(None, [name, job.part])): one for name, one in made.items()}
    with engine.working_for(whole.name):
        return artifacts | {"scores": score_parts(engine, parts, norm if parts[0].statistics else None, trials)}


class _System:
    """A job's transforms and model trained, and its `models` enrolled."""

    def __init__(self, engine: Engine, job: Job, tables: Tables, ids: Mapping[str, pl.Series]) -> None:
        self._engine, self._tables, self._lists, self._of_languages = engine, tables, job.lists, job.of_languages
        self._model, self._norm, self._recordings = job.system.model, job.system.norm, job.source.recordings
        if tables.extracted.vectors:
            check_extracted(engine, job, tables.extracted.dimension)
        for position, transform in enumerate(job.system.transforms):
            if transform.changes_vectors:
                tables.add_transform(transform, *self._learning_lists(f"transforms.{position}"))
        self._utts = {role: sorted_distinct(one["utt"]) for role, one in job.lists.items() if "." not in role}
        self._utts["test"] = ids["test"]
        roles = () if isinstance(self._model, TokenModel) else self._utts
        self.vectors = {role: tables.table(self._utts[role], role != "background") for role in roles}
        self._background = self._shared_by_models()
        self.models = self._enrolled("enroll", order=ids["model"])

    def _learning_lists(self, slot: str) -> tuple[pl.DataFrame | None, pl.DataFrame | None]:
        return self._lists.get(f"{slot}.train"), self._lists.get(f"{slot}.adapt")

    def _shared_by_models(self) -> StoredBackground:
        model, background = self._model, StoredBackground()
        if model.needs_background:
            background = prepare_background(self._engine, model, self.vectors["background"])
        if model.extractor or isinstance(model, TokenModel):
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

    def _own_speech(self, *roles: str) -> np.ndarray:
        """By recording, since two lists may spell one in different ways."""
        tables = (self._lists[role] for role in roles)
        return same_class(*(one.with_columns(utt=self._recordings(one["utt"])) for one in tables))

    def _enrolled(self, role: str, as_means: bool = False, order: pl.Series | None = None) -> Artifact:
        members, own_speech, rows = self._lists[role], None, None
        if (role != "enroll" or self._of_languages) and self._model.needs_background:
            own_speech = self._own_speech(role, "background")
        vectors = self.vectors.get(role) or self._tables.frames(self._utts[role])
        if self.vectors and (as_means or self._model.averages_first):
            members, vectors = members.with_columns(utt="model"), self._means(role)
        elif self._of_languages and self._model.needs_background and not self._tables.is_adapted:
            rows = places(self._utts[role], self._utts["background"])
            rows = rows if rows.min() >= 0 else None
        members = members.unique("model") if as_means else members
        return enroll(self._engine, self._model, members, vectors, self._background, own_speech, order, rows)

    def _scorer(self, models: Artifact, role: str) -> Scorer:
        if self._model.reads_frames:
            return Scorer(self._model, models, self._tables.frames(self._utts[role]), self._background)
        as_means = role == "z_cohort" and isinstance(self._norm, SNorm)
        tests = prepared(
            self._engine, self._model, self._background, self._means(role) if as_means else self.vectors[role]
        )
        return Scorer(self._model, models, tests, self._background)

    def _impostor_statistics(self, models: Artifact, role: str) -> Artifact:
        """A model's scores on its own speaker, or language, are no impostor scores."""
        own_speech = self._own_speech(role, "z_cohort")
        scorer = self._scorer(models, "z_cohort")
        return cohorts.model_statistics(self._engine, scorer, models.names("model"), skipped=own_speech)

    def scoring(self) -> tuple[Scorer, dict[str, Artifact]]:
        """What scores the trials, and the statistics by which they are then normalized."""
        engine, norm, scorer, statistics = self._engine, self._norm, self._scorer(self.models, "test"), {}
        if norm and self._of_languages:
            return self._among_languages(scorer, norm)
        if norm and norm.per_model:
            on_cohort = self._scorer(self.models, "z_cohort")
            statistics["model"] = cohorts.model_statistics(engine, on_cohort, self.models.names("model"), norm.highest)
        if norm and norm.per_test:
            cohort, per_model = self._enrolled("t_cohort", as_means=isinstance(norm, SNorm)), None
            if norm.per_model and not isinstance(norm, SNorm):
                per_model = self._impostor_statistics(cohort, "t_cohort")
            of_cohort = self._scorer(cohort, "test")
            statistics["test"] = cohorts.test_statistics(engine, of_cohort, self._utts["test"], norm.highest, per_model)
        return scorer, statistics

    def _among_languages(self, scorer: Scorer, norm: Norm) -> tuple[Scorer, dict[str, Artifact]]:
        models = {"enroll": self.models} | (
            {"t_cohort": self._enrolled("t_cohort")} if "t_cohort" in self._lists else {}
        )
        statistics = [self._impostor_statistics(own, role) for role, own in models.items() if norm.per_model]
        if not norm.per_test:
            return scorer, {"model": statistics[0]}
        further = [replace(scorer, models=own) for role, own in models.items() if role != "enroll"]
        return cohorts.AmongLanguages(**vars(scorer), further=further, statistics=statistics), {}
