"""The roles in which a system needs lists: which file each takes, and which of its columns."""

from pathlib import Path

import polars as pl

from evalframe.experiment.schema import Protocol, System
from evalframe.scores.normalization import SNorm
from evalframe.stage import CLASS, Adaptable, Extractor, Trained


def training_lists(system: System) -> dict[str, tuple[Trained, Path | None]]:
    """By the role of each list that a stage learns from: that stage, and the list if it names its own."""
    lists: dict[str, tuple[Trained, Path | None]] = {}
    for slot, stage in system.learners.items():
        if any(one.learns for one in (stage.chain if isinstance(stage, Extractor) else [stage])):
            lists[f"{slot}.train"] = stage, stage.train
        if isinstance(stage, Adaptable) and stage.adapt:
            lists[f"{slot}.adapt"] = stage.adapter, stage.adapt
    return lists


def is_grouped(role: str, system: System) -> bool:
    """Whether a cohort's members are its models, and not its utterances."""
    return role == "t_cohort" or (role == "z_cohort" and isinstance(system.norm, SNorm))


def list_paths(system: System, protocol: Protocol) -> dict[str, Path | None]:
    """Languages need no list but their enrolment, which gives each the others as negatives and as a cohort."""
    background = protocol.background or (protocol.enroll if protocol.expects_languages else None)
    paths = {role: own or background for role, (_, own) in training_lists(system).items()}
    paths |= {"background": background} if system.model.needs_background else {}
    t_cohort = protocol.t_cohort or protocol.cohort
    if system.norm and system.norm.per_test and (t_cohort or not protocol.expects_languages):
        paths["t_cohort"] = t_cohort
    if system.norm and system.norm.per_model:
        paths["z_cohort"] = protocol.z_cohort or protocol.cohort
    return paths | {"enroll": protocol.enroll}


def further_columns(system: System, role: str, protocol: Protocol) -> tuple[str, ...]:
    learner = training_lists(system).get(role, [None])[0]
    columns = [learner.class_column if learner else None, protocol.fold_by if protocol.folds else None]
    return tuple(column for column in dict.fromkeys(columns) if column and column != CLASS)


def learnt_from(stage: Trained, table: pl.DataFrame) -> pl.DataFrame:
    """The rows of its list that a stage takes."""
    if not (chosen := [name.lower() for name in stage.chosen_classes]):
        return table
    return table.filter(pl.col(str(stage.class_column)).str.to_lowercase().is_in(chosen))
