"""Choosing each swept system's best point: on a set, and for an honest estimate also in speaker-disjoint folds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Any

import numpy as np

from evalframe.engine.figures import fusing, multiclass
from evalframe.engine.figures.measuring import measure_part
from evalframe.engine.figures.outcomes import SetOutcome
from evalframe.engine.lists.columns import Columns
from evalframe.engine.lists.rows import Rows
from evalframe.engine.lists.trials import UNUSED, StoredSet
from evalframe.engine.storage.artifact import Artifact
from evalframe.engine.storage.computed import Computed
from evalframe.engine.storage.store import fingerprint
from evalframe.engine.work.points import for_each
from evalframe.engine.work.shapes import Facts
from evalframe.errors import InputError, some
from evalframe.plan.jobs import Plan

FOLD_FIGURES = ("eer", "min_dcf", "act_dcf", "cllr", "min_cllr", "cavg", "accuracy")


@dataclass(frozen=True)
class _Side:
    """The trials whose two speakers both lie inside a fold, or both outside. A side of no fold has the other's."""

    pairs: Artifact
    model: np.ndarray
    test: np.ndarray
    fold: int
    inside: bool

    def column(self, table: Artifact, name: str, block: int) -> np.ndarray:
        values = table.read(name, [block])
        if name not in ("label", "line"):
            return values
        model, test = self.model[self.pairs.read("model", [block])], self.test[self.pairs.read("test", [block])]
        own = np.where(model < 0, test, model) == self.fold, np.where(test < 0, model, test) == self.fold
        kept = (own[0] == self.inside) & (own[1] == self.inside)
        return np.where(kept, values, values.dtype.type(UNUSED if name == "label" else 0))


class Selection:
    """Made before any model is enrolled, so that folds which cannot be formed are refused early."""

    def __init__(self, plan: Plan, outcomes: Mapping[str | None, SetOutcome]) -> None:
        self._plan, self._outcomes, self._select = plan, outcomes, plan.experiment.select
        judged = plan.judged_set
        self._judge = outcomes[judged.name] if judged else None
        self._folds = self._dealt(self._judge) if self._judge and self._select.folds else []

    def _dealt(self, judge: SetOutcome) -> list[tuple[StoredSet, StoredSet]]:
        """For each fold the trials that choose, and those that are held out."""
        count, (units, _) = self._select.folds or 0, judge.units
        if judge.trial_set.of_languages:
            model, test = np.full(len(units.model), -1), multiclass.folds_of_tests(units, count, self._select.seed)
        else:
            folds = fusing.Folds.of(units, count, self._select.seed)
            model, test = folds.model, folds.test
        judge.warn_of_nameless("select")
        sides = partial(_Side, judge.trials.pairs, model, test)
        return [(_part(judge, sides(fold, False)), _part(judge, sides(fold, True))) for fold in range(count)]

    def choose(self) -> list[Facts]:
        """Each set's `points` leave its `systems`, where the chosen one takes its system's name."""
        sweep, failures = self._plan.experiment.sweep, self._plan.failures
        alive = [label for label in sweep.points if label not in failures]
        in_folds: dict[str, list[Facts]] = {}

        def measure_folds(label: str) -> None:
            in_folds[label] = [self._figures(label, choosing) for choosing, _ in self._folds]

        if self._judge and self._folds:
            for_each(self._judge.engine, self._plan, alive, measure_folds)
        labels = {name: [one for one in own if one not in failures] for name, own in sweep.labels.items()}
        chosen = {name: self._choice(name, own, in_folds) for name, own in labels.items()}
        for outcome in self._outcomes.values():
            seen, systems, outcome.systems = self._trials_seen(outcome), outcome.systems, {}
            for label, system in systems.items():
                if label not in sweep.points:
                    outcome.systems[label] = system
                elif label not in failures:
                    name, outcome.points[label] = sweep.name_of(label), system
                    is_chosen = chosen[name]["label"] == label
                    system.entry |= {"chosen": is_chosen, "optimistic": is_chosen and seen and len(labels[name]) > 1}
                    outcome.systems |= {name: system} if is_chosen else {}
            outcome.compared = list(dict.fromkeys(map(sweep.name_of, outcome.compared)))
        self._warn(chosen)
        return list(chosen.values())

    def _choice(self, name: str, labels: Sequence[str], in_folds: Mapping[str, Sequence[Facts]]) -> Facts:
        judge, folds = self._judge, []
        best = self._best({label: judge.systems[label].entry for label in labels}) if judge else labels[0]
        for at, (_, held_out) in enumerate(self._folds):
            own = self._best({label: in_folds[label][at] for label in labels})
            figures = self._figures(own, held_out)
            sizes = {"label": own, "trials": held_out.trials, "targets": held_out.targets}
            folds.append(sizes | {figure: figures.get(figure) for figure in FOLD_FIGURES})
        means = {figure: _mean([fold[figure] for fold in folds]) for figure in FOLD_FIGURES} if folds else None
        learnt = bool(judge and any(judge.systems[label].entry.get("trained_on_trials") for label in labels))
        return {
            "name": name,
            "label": best,
            "point": dict(self._plan.experiment.sweep.points[best].values),
            "on": judge and judge.trial_set.name,
            "metric": judge and self._select.metric,
            "folds": folds,
            "held_out": means and means | {"optimistic": learnt},
        }

    def _best(self, figures: Mapping[str, Facts]) -> str:
        """Of equals, the first."""
        metric = self._select.metric
        if not (defined := [label for label, own in figures.items() if own.get(metric) is not None]):
            raise InputError(f"select.metric: {metric} is undefined on these trials. Choose by another.")
        return (max if metric == "accuracy" else min)(defined, key=lambda label: figures[label][metric])

    def _figures(self, label: str, part: StoredSet) -> Facts:
        judge = self._judge
        assert judge
        breakdown = replace(judge.trial_set.breakdown, by=(), named=(), sides=())
        columns = Columns(judge.systems[label].artifacts["scores"], judge.trials.pairs, part.labels)
        rows = Rows.of(judge.trials, part) if judge.trial_set.of_languages else None
        with judge.engine.working_for(label):
            return measure_part(judge.engine, columns, judge.trials, part, breakdown, rows)

    def _trials_seen(self, outcome: SetOutcome) -> bool:
        if not (self._judge and outcome.trial_set.labelled):
            return False
        return (
            outcome is self._judge
            or fusing.shared_trials(outcome.engine, outcome.members(()), self._judge.members(())) > 0
        )

    def _warn(self, chosen: Mapping[str, Facts]) -> None:
        first = next(iter(self._outcomes.values()))
        if not self._judge:
            first.warnings.append(
                f"No set has labels, so no point is best. A bare name stands for the first: {some(list(chosen))}."
            )
            return
        labelled = [one for one in self._outcomes.values() if one.trial_set.labelled]
        biased = [name for name in chosen if all(one.systems[name].entry["optimistic"] for one in labelled)]
        if biased and not self._folds:
            first.warnings.append(
                f"The best point of {some(biased)} was chosen on trials that it is reported on, so its figures are "
                "optimistic. In [select], name a development set with `on`, or give `folds`."
            )


def _part(outcome: SetOutcome, side: _Side) -> StoredSet:
    def masked(table: Artifact) -> Artifact:
        columns = {name: (table.dtype(name).type, partial(side.column, table, name)) for name in table.array_names}
        return Computed("fold", fingerprint([table, side]), outcome.trials.grid, columns, table)

    stored = outcome.stored
    columns = Columns(labels := masked(stored.labels), outcome.trials.pairs, labels)
    parts = [partial(_counts, columns, len(stored.cells), block) for block in columns.blocks]
    counts = outcome.engine.fold("folds", parts, add)
    if not outcome.trial_set.breakdown.has_figures(stored.cells, counts):
        raise InputError(
            f"select.folds: the speakers {'of' if side.inside else 'outside'} fold {side.fold + 1} have too few trials "
            f"among themselves in {outcome.trial_set.mention} for error rates. Use fewer folds, or a development set."
        )
    return StoredSet(labels, masked(stored.listing), int(counts.sum()), int(counts[1].sum()), {})


def _counts(columns: Columns, cells: int, block: int) -> np.ndarray:
    """(class, cell)."""
    trials = columns.read(block, "cell")
    return np.bincount(trials["label"].astype(np.int64) * cells + trials.get("cell", 0), minlength=2 * cells).reshape(
        2, -1
    )


def _mean(values: Sequence[Any]) -> float | None:
    return None if None in values else float(np.mean(values))
