"""What a run finds for each set and system."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl

from evalframe.engine.figures import fusing
from evalframe.engine.lists.listed import StoredList
from evalframe.engine.lists.matrix import MatrixSet
from evalframe.engine.lists.rows import Rows, contrasted
from evalframe.engine.lists.trials import StoredSet, StoredTrials
from evalframe.engine.lists.views import Tables
from evalframe.engine.storage.artifact import Artifact
from evalframe.engine.work.shapes import Engine, Facts
from evalframe.errors import counted
from evalframe.formats.declarations import TARGET
from evalframe.metrics.intervals import Units
from evalframe.plan.full import SIDES
from evalframe.plan.speakers import named_speakers, speaker_units, units_of_tests
from evalframe.plan.trial_set import TrialSet
from evalframe.scores.contrasts import ContrastName
from evalframe.stage import Arrays


@dataclass
class SystemOutcome:
    """`artifacts` has `scores` and, for a trained system, `models` and each role's vectors.

    `entry` grows into the system's entry in results.json. `measured` is what `measure` found. If the scores are
    ratios among languages, `likelihoods` is what they were made of.
    """

    artifacts: dict[str, Artifact]
    entry: dict[str, Any]
    measured: Facts = field(default_factory=dict)
    likelihoods: Artifact | None = None
    draws: Facts = field(default_factory=dict)  # of the bootstrap


@dataclass
class HardOutcome:
    """Its `entry` in results.json, the stored tables of trials unless they are empty, and where they concentrate."""

    entry: dict[str, Any]
    listed: Artifact | None
    common: Artifact | None
    starts: np.ndarray  # the list's first row in each block of the set, and its end
    groups: dict[str, pl.DataFrame] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


@dataclass
class SetOutcome:
    engine: Engine
    trial_set: TrialSet
    trials: StoredTrials
    stored: StoredSet
    systems: dict[str, SystemOutcome] = field(default_factory=dict)
    points: dict[str, SystemOutcome] = field(default_factory=dict)  # by their labels, once the best are chosen
    compared: list[str] = field(default_factory=list)  # the systems that are no fusions
    learned: dict[str, Any] = field(default_factory=dict)  # by the fusions that learn on this set
    hard: HardOutcome | None = None
    comparisons: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def members(self, names: tuple[str, ...], likelihoods: bool = False) -> fusing.Members:
        """The systems' scores, or if asked the `likelihoods` of those that have them."""
        systems = [self.systems[name] for name in names]
        columns = [(likelihoods and one.likelihoods) or one.artifacts["scores"] for one in systems]
        return fusing.Members(self.trials, self.stored, columns)

    @property
    def rows(self) -> Rows:
        return Rows.of(self.trials, self.stored)

    def contrasted(self, scores: Artifact, name: ContrastName) -> Artifact:
        return contrasted(self.engine, self.trials, self.rows, scores, name)

    def as_ratios(self, system: SystemOutcome) -> SystemOutcome:
        """A system of log-likelihoods, with each language's set against the others'."""
        likelihoods = system.artifacts["scores"]
        artifacts = system.artifacts | {"scores": self.contrasted(likelihoods, "ratios")}
        return SystemOutcome(artifacts, system.entry | {"ratios": True}, likelihoods=likelihoods)

    @cached_property
    def present(self) -> dict[str, np.ndarray]:
        """Which of the stored models and tests have a trial in this set."""
        if isinstance(self.stored, MatrixSet):
            return {side: self.stored.layout[f"{side}_counts"].sum(axis=1) > 0 for side in SIDES}
        return StoredList(self.engine, self.trials, self.stored).present

    @property
    def tables(self) -> Tables:
        return self.trials.pairs, self.stored.labels, self.stored.listing

    @property
    def ids(self) -> dict[str, pl.Series]:
        return {"model": self.trials.models, "test": self.trials.tests}

    @cached_property
    def speakers(self) -> dict[str, pl.Series]:
        """Of each stored model and test, or null."""
        listing, meta = self.stored.listing, self.trial_set.key.meta
        listed = {side: listing.names(f"{side}_speaker") for side in SIDES if f"{side}_speaker" in listing}
        return named_speakers(self.ids, listed, meta, None if self.trial_set.of_languages else self.partners)

    @cached_property
    def units(self) -> tuple[Units, dict[str, Any]]:
        if self.trial_set.of_languages:
            return units_of_tests(self.ids, self.speakers["test"], self.present)
        return speaker_units(self.speakers, self.present)

    def warn_of_nameless(self, whose_folds: str) -> None:
        about = self.units[1]
        if about["models_without_speaker"] or about["tests_without_speaker"]:
            sides = ("test",) if self.trial_set.of_languages else ("model", "test")
            nameless = " and ".join(counted(about[f"{side}s_without_speaker"], side) for side in sides)
            self.warnings.append(
                f"{self.trial_set.title} has {nameless} of no known speaker, so the folds of {whose_folds} keep "
                f"{sides[0]}s apart, but may share speakers. Give the speakers with --meta."
            )

    def partners(self) -> Arrays:
        """For each model a test, and for each test a model, with which it has a target trial; or -1."""
        sizes, labels = vars(self.trials.keying), self.stored.labels
        parts = [partial(_target_partners, self.trials.pairs, labels, sizes, at) for at in range(labels.block_count)]
        return self.engine.fold("ids", parts, _larger)


def _target_partners(pairs: Artifact, labels: Artifact, sizes: dict[str, int], block: int) -> Arrays:
    is_target, partners = labels.read("label", [block]) == TARGET, {}
    for side, other in (SIDES, SIDES[::-1]):
        partners[side] = np.full(sizes[f"{side}s"], -1, np.int32)
        np.maximum.at(partners[side], pairs.read(side, [block])[is_target], pairs.read(other, [block])[is_target])
    return partners


def _larger(first: Arrays, second: Arrays) -> Arrays:
    return {side: np.maximum(first[side], second[side]) for side in SIDES}
