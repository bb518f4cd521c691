"""A fusion's outcome on a set: what it learns from, and what must be said of that."""

from dataclasses import replace
from typing import Any

from evalframe.engine.figures import fusing, multiclass
from evalframe.engine.figures.outcomes import SetOutcome, SystemOutcome
from evalframe.engine.work.shapes import Engine
from evalframe.errors import counted, some
from evalframe.scores.fusion import FixedFusion, Fusion, Logistic, Sum


def fused(
    engine: Engine, name: str, fusion: Fusion, outcome: SetOutcome, outcomes: dict[str | None, SetOutcome]
) -> SystemOutcome:
    # What a fusion is made of may have learnt from these trials, too.
    seen = max(outcome.systems[member].entry.get("trained_on_trials", 0) for member in fusion.systems)
    settings = {"kind": fusion.kind, **fusion.model_dump(mode="json")}
    entry: dict[str, Any] = {"settings": settings, "trained_on_trials": seen}
    if isinstance(fusion, FixedFusion):
        return _fixed(engine, fusion, outcome, entry)
    assert isinstance(fusion, Logistic)
    teacher = outcome if fusion.on is None else outcomes[fusion.on]
    if fusion.folds:
        settings["unit"] = outcome.units[1]["unit"]
        outcome.warn_of_nameless(name)
    elif teacher is outcome:
        entry["trained_on_trials"] = outcome.stored.trials
    else:
        entry["trained_on_trials"] = max(seen, fusing.shared_trials(engine, outcome.members(()), teacher.members(())))
    return (_multiclass if outcome.trial_set.of_languages else _binary)(engine, name, fusion, outcome, teacher, entry)


def _fixed(engine: Engine, fusion: FixedFusion, outcome: SetOutcome, entry: dict[str, Any]) -> SystemOutcome:
    """A sum of log-likelihoods is one too."""
    of_likelihoods = all(outcome.systems[member].likelihoods for member in fusion.systems)
    scores = fusing.fuse(engine, fusion, outcome.members(fusion.systems, of_likelihoods))
    system = SystemOutcome({"scores": scores}, entry)
    if isinstance(fusion, Sum) and fusion.norm:
        return replace(system, artifacts={"scores": outcome.contrasted(scores, fusion.norm)})
    return outcome.as_ratios(system) if of_likelihoods else system


def _binary(
    engine: Engine, name: str, fusion: Logistic, outcome: SetOutcome, teacher: SetOutcome, entry: dict[str, Any]
) -> SystemOutcome:
    folds = fusing.Folds.of(outcome.units[0], fusion.folds, fusion.seed) if fusion.folds else None
    prior = entry["settings"]["prior"] = fusion.prior or teacher.trial_set.protocol.cost.effective_prior
    if name not in teacher.learned:
        _keep(teacher, name, *fusing.train(engine, teacher.members(fusion.systems), prior, folds))
    weights = teacher.learned[name]
    entry["learned"] = [{"weights": row[:-1], "offset": row[-1]} for row in weights.tolist()]
    return SystemOutcome({"scores": fusing.calibrate(engine, weights, folds, outcome.members(fusion.systems))}, entry)


def _multiclass(
    engine: Engine, name: str, fusion: Logistic, outcome: SetOutcome, teacher: SetOutcome, entry: dict[str, Any]
) -> SystemOutcome:
    folds = multiclass.folds_of_tests(outcome.units[0], fusion.folds, fusion.seed) if fusion.folds else None
    members, taught_by = (one.members(fusion.systems, likelihoods=True) for one in (outcome, teacher))
    if name not in teacher.learned:
        _keep(teacher, name, *multiclass.train(engine, taught_by, folds))
    learned, met = multiclass.for_languages_of(teacher.learned[name], taught_by, members), outcome.present["model"]
    if len(untaught := outcome.trials.models.filter(met & ~learned["taught"].all(axis=0))):
        outcome.warnings.append(
            f"{name} has no test to learn from{' in some folds' * (folds is not None)} for "
            f"{counted(len(untaught), 'language')}, whose offset is thus not calibrated: {some(untaught.to_list())}."
        )
    names = outcome.trials.models.filter(met).to_list()
    entry["learned"] = [
        {"weights": weights.tolist(), "offsets": dict(zip(names, offsets[met].tolist(), strict=True))}
        for weights, offsets in zip(learned["weights"], learned["offsets"], strict=True)
    ]
    return outcome.as_ratios(SystemOutcome({"scores": multiclass.calibrate(engine, learned, folds, members)}, entry))


def _keep(teacher: SetOutcome, name: str, learned: Any, separable: bool) -> None:
    teacher.learned[name] = learned
    if separable:
        teacher.warnings.append(
            f"The trials that {name} learns from are separated without error, so its likelihood ratios will be "
            "far too confident. Learn from more or harder trials."
        )
