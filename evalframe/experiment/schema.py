"""The schema of experiment files."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, InstanceOf, PlainValidator, ValidationInfo, model_validator

from evalframe.errors import InputError, suggestion
from evalframe.experiment.subsets import Subset
from evalframe.metrics.costs import Cost
from evalframe.metrics.hard import Hard
from evalframe.metrics.roc import EerDefinition
from evalframe.registry import REGISTRY, load_built_in_stages
from evalframe.scores.fusion import Fusion, Logistic
from evalframe.scores.normalization import Norm
from evalframe.settings import OneOrMore, Settings, UserPath
from evalframe.stage import Extractor, FrameMap, FrontEnd, Model, Stage, Tokenizer, TokenModel, Trained, Transform
from evalframe.sweep.points import Select, Sweep
from evalframe.vectors.file import VectorFiles

# What suits a kind of vectors, where a system leaves it out.
DEFAULT_FEATURES = {"onnx": "fbank"}
DEFAULT_MODELS = {"ivector": "plda", "xvector": "plda", "onnx": "cosine"}


def _kind_of(stage: Any) -> str:
    return str(stage.get("kind") if isinstance(stage, Mapping) else stage).lower()


def _stage(slot: str, value: Any, info: ValidationInfo) -> Stage:
    settings = {"kind": value} if isinstance(value, str) else value
    if slot != Fusion.slot:
        load_built_in_stages()
    known = REGISTRY[slot]
    if not isinstance(settings, Mapping) or "kind" not in settings:
        raise ValueError(f"needs a kind. Known: {', '.join(known)}.")
    kind = str(settings["kind"]).lower()
    if kind not in known:
        raise ValueError(f"unknown kind '{kind}'. {suggestion(kind, known)}")
    rest = {key: setting for key, setting in settings.items() if key != "kind"}
    return known[kind].model_validate(rest, context=info.context)


def _slot(slot: str) -> PlainValidator:
    return PlainValidator(partial(_stage, slot))


def _unless_none(value: Any) -> Any:
    """TOML has no null."""
    return None if _kind_of(value) == "none" and (isinstance(value, str) or len(value or ()) < 2) else value


Optional = BeforeValidator(_unless_none)


def _plain_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w+-]{0,99}", name):
        raise ValueError("a name is up to 100 letters, digits, '_', '+' and '-', since it names files")
    return name


Name = Annotated[str, AfterValidator(_plain_name)]


class Lists(Settings):
    enroll: UserPath | None = None
    background: UserPath | None = None
    cohort: UserPath | None = None
    t_cohort: UserPath | None = None
    z_cohort: UserPath | None = None

    def overridden_by(self, other: "Lists") -> Self:
        """These settings with the ones that `other` gives. Its `cohort` replaces both kinds of cohort."""
        changes = dict.fromkeys(("t_cohort", "z_cohort")) if other.cohort else {}
        shared = other.model_fields_set & type(self).model_fields.keys()
        return self.model_copy(update=changes | {name: getattr(other, name) for name in shared})


def _columns(value: Any) -> Any:
    """The command line's "model,test,score" or "score=llr,model=spk", as a list or a table."""
    if not isinstance(value, str):
        return value
    parts = [part.strip() for part in value.split(",")]
    pairs = [part.partition("=") for part in parts]
    return {role.strip().lower(): name.strip() for role, _, name in pairs} if "=" in value else parts


class FileFormat(Settings):
    """What overrides the recognition of a file."""

    format: str | None = None
    columns: Annotated[tuple[str, ...] | dict[str, str] | None, BeforeValidator(_columns)] = None


def _study(value: Any) -> Any:
    return {"method": value} if isinstance(value, str) else {} if value is True else None if value is False else value


Rate = Annotated[float, Field(ge=0, le=1)]


class Protocol(Lists, FileFormat):
    audio: UserPath | None = None
    trials: Annotated[Literal["all"] | UserPath | None, Field(union_mode="left_to_right")] = None
    tests: UserPath | None = None
    keep_scores: bool = False
    cllr: bool = False
    trial_by: OneOrMore[str] = ()
    ids: Literal["exact", "loose"] = "exact"
    meta: OneOrMore[UserPath] = ()
    where: str | None = None
    by: OneOrMore[str] = ()
    conditions: OneOrMore[str | dict[str, str]] = ()
    cost: Cost = Field(default_factory=Cost)
    eer: EerDefinition = "interpolated"
    miss_at: OneOrMore[Rate] = ()
    false_alarm_at: OneOrMore[Rate] = ()
    ci: bool = False
    draws: int = Field(1000, ge=100, le=100_000)
    seed: int = Field(0, ge=0)
    hard: Annotated[Hard | None, BeforeValidator(_study)] = None
    task: Literal["speaker", "language"] | None = None  # left out, it is told from the files
    folds: int | None = Field(None, ge=2, le=20)
    fold_by: str = Field("speaker", min_length=1)
    durations: OneOrMore[Annotated[float, Field(gt=0)]] = ()

    @property
    def expects_languages(self) -> bool:
        return self.task == "language" or (self.task is None and bool(self.folds or self.cost.cavg))


class ScoreFiles(FileFormat):
    """A system that another toolkit scored: one file, or one for each set."""

    scores: UserPath | dict[str, UserPath]
    system_by: str | None = None
    likelihoods: bool | None = None  # left out, a table of languages holds them

    def path_for(self, name: str, set_name: str | None) -> Path:
        if isinstance(self.scores, Path):
            return self.scores
        if (set_name or "") not in self.scores:
            raise InputError(f"systems.{name}.scores has no file for the set '{set_name or ''}'.")
        return self.scores[set_name or ""]


class System(Lists):
    features: Annotated[FrontEnd, _slot("features")] | None = None
    tokens: OneOrMore[Annotated[Tokenizer, _slot("tokens")]] = ()
    vectors: Annotated[Extractor | VectorFiles, _slot("vectors")] | None = None
    transforms: tuple[Annotated[Transform, _slot("transforms")], ...] = ()
    model: Annotated[Model, _slot("model")]
    norm: Annotated[Annotated[Norm, _slot("norm")] | None, Optional] = None
    split: Annotated[Annotated[str, AfterValidator(lambda name: name.removeprefix("model_"))] | None, Optional] = None
    subset: dict[str, Subset] = Field(default_factory=dict)

    @staticmethod
    def with_default_stages(table: Any) -> Any:
        """Filled in before their settings are overridden, so that those can reach a stage that the file leaves out."""
        if not isinstance(table, Mapping) or "scores" in table:
            return table
        vectors, model = (_kind_of(table.get(slot)) for slot in ("vectors", "model"))
        defaults = {"model": DEFAULT_MODELS.get(vectors, "svc")}
        if tokens := table.get("tokens"):
            table = {**table, "tokens": (tokens := tokens if isinstance(tokens, list | tuple) else [tokens])}
            defaults |= {"features": "mfcc"} if "gmm" in map(_kind_of, tokens) else {}
            if "vectors" not in table and model in ("none", "prlm"):
                return defaults | {"model": "prlm", **table}
            return defaults | {"vectors": "ngrams", **table}
        if vectors != VectorFiles.kind:
            defaults["features"] = DEFAULT_FEATURES.get(vectors, "mfcc")
        if model != "gmm":
            defaults["vectors"] = "glds"
        return {**defaults, **table}

    @property
    def extractor(self) -> Extractor | VectorFiles | None:
        return self.vectors or self.model.extractor

    @property
    def tokenizers(self) -> dict[str, Tokenizer]:
        """By their slots."""
        return {f"tokens.{position}": stage for position, stage in enumerate(self.tokens)}

    @property
    def readers(self) -> dict[str, Stage]:
        """By their slots, the stages that take audio or files from outside."""
        first = {"features": self.features.steps[0]} if self.features else {}
        tokens = {slot: one for slot, one in self.tokenizers.items() if not isinstance(one, FrameMap)}
        return {"vectors": self.vectors} if isinstance(self.vectors, VectorFiles) else {**first, **tokens}

    @property
    def stages(self) -> dict[str, Stage]:
        """By their slots."""
        transforms = {f"transforms.{position}": stage for position, stage in enumerate(self.transforms)}
        first = {"features": self.features, **self.tokenizers, "vectors": self.vectors, **transforms}
        return {slot: stage for slot, stage in {**first, "model": self.model, "norm": self.norm}.items() if stage}

    @property
    def learners(self) -> dict[str, Trained]:
        """By their slots, the stages that can learn from a list."""
        inner = {"features": self.features and self.features.steps[1], "vectors": self.extractor}
        stages = {"features": None, **self.tokenizers, "vectors": None, **self.stages, **inner}
        return {slot: stage for slot, stage in stages.items() if isinstance(stage, Trained)}

    def kind_at(self, slot: str) -> str:
        """As the user names a learner. A GMM brings its own extractor."""
        return self.stages.get(slot, self.model).kind

    @model_validator(mode="after")
    def _subsets_name_lists(self) -> Self:
        known = [*Lists.model_fields, *map(self.kind_at, self.learners)] if self.subset else []
        for name in self.subset.keys() - {*known}:
            raise ValueError(f"subset: '{name}' is neither a list nor a stage that learns. {suggestion(name, known)}")
        return self

    @model_validator(mode="after")
    def _stages_fit_together(self) -> Self:
        model, of_tokens = self.model.kind, isinstance(self.model, TokenModel)
        if of_tokens or (isinstance(self.vectors, Extractor) and self.vectors.reads_tokens):
            if not self.tokens:
                raise ValueError("it works on token strings, so it needs tokens, such as tokens = 'gmm'")
        elif self.tokens:
            raise ValueError("tokens go to the model 'prlm' or to the vectors 'ngrams'")
        if (of_tokens or self.model.extractor) and (self.vectors or self.transforms):
            what = "tokens" if of_tokens else "frames"
            raise ValueError(f"the model '{model}' works on {what}, so it takes no vectors or transforms")
        if self.tokens:
            if any(isinstance(one, FrameMap) for one in self.tokens) != bool(self.features):
                raise ValueError("a tokenizer such as 'gmm' needs features, and the others take none")
            return self
        if not self.extractor:
            raise ValueError(f"the model '{model}' needs vectors")
        if isinstance(self.vectors, VectorFiles) == bool(self.features):
            raise ValueError("vectors from a file take no features, and all others need them")
        if self.features and isinstance(self.extractor, Extractor):
            self.extractor.check_frames(self.features.dimension)
        return self

    def describe(self) -> dict[str, Any]:
        """Every stage's resolved settings, under the dotted keys that `--override` takes."""
        own = {name: str(value) for name in ("split", *Lists.model_fields) if (value := getattr(self, name))}
        own |= {f"subset.{name}.{key}": value for name, subset in self.subset.items() for key, value in subset}
        return own | {
            f"{slot}.{key}": value
            for slot, stage in self.stages.items()
            for key, value in {"kind": stage.kind, **stage.model_dump(mode="json")}.items()
        }


def _system(value: Any, info: ValidationInfo) -> System | ScoreFiles:
    kind = ScoreFiles if isinstance(value, Mapping) and "scores" in value else System
    return kind.model_validate(value, context=info.context)


class Members(Settings):
    systems: dict[Name, Annotated[System | ScoreFiles, PlainValidator(_system)]] = Field(default_factory=dict)
    fusions: dict[Name, Annotated[Fusion, _slot("fusions")]] = Field(default_factory=dict)


class Experiment(Members):
    """Once it is loaded, the points of a `sweep` stand among the systems and fusions, under their labels."""

    protocol: Protocol = Field(default_factory=Protocol)
    sets: dict[Name, Protocol] = Field(default_factory=dict)
    sweep: InstanceOf[Sweep] = Field(default_factory=Sweep)
    select: Select = Field(default_factory=Select)
    drop_unusable: bool = False

    @property
    def trained(self) -> dict[str, System]:
        return {name: system for name, system in self.systems.items() if isinstance(system, System)}

    @property
    def score_files(self) -> dict[str, ScoreFiles]:
        return {name: system for name, system in self.systems.items() if isinstance(system, ScoreFiles)}

    def trial_sets(self) -> dict[str | None, Protocol]:
        """Each set's whole protocol. The list in [protocol] is the set with no name."""
        has_own = self.protocol.trials or self.protocol.folds or not self.sets
        sets: dict[str | None, Protocol] = {None: self.protocol} if has_own else {}
        for name, changes in self.sets.items():
            # Folds and a trial list stand in for one another.
            replaced = ("trials", "tests") if changes.folds else ("folds",) if changes.trials else ()
            sets[name] = self.protocol.model_copy(update=dict.fromkeys(replaced)).overridden_by(changes)
        return sets

    def with_names_checked(self) -> Self:
        if not self.systems:
            raise ValueError("there is no system; add a table such as [systems.glds]")
        if len({name.lower() for name in self.sets}) < len(self.sets):
            raise ValueError("two sets' names differ only in letter case, so on some disks their files would be one")
        sets = self.trial_sets()
        if len({protocol.eer for protocol in sets.values()}) > 1:
            raise ValueError("all sets take one EER definition; set eer in [protocol]")
        for name, protocol in sets.items():
            table = f"sets.{name}" if name else "protocol"
            if protocol.folds and (protocol.trials or protocol.tests):
                raise ValueError(f"{table}: folds test on the enrolment list, so they take no trials or tests")
            if protocol.trials == "all" and not protocol.tests:
                raise ValueError(f'{table}: trials = "all" needs tests, a list of utterances and their speakers')
            if protocol.trials == "all" and self.score_files and not protocol.expects_languages:
                raise ValueError(f'{table}: score files need a trial list, so they cannot go with trials = "all"')
            if protocol.trials == "all" and protocol.trial_by:
                raise ValueError(f'{table}: trial_by needs a trial list, so it cannot go with trials = "all"')
            if protocol.trials not in ("all", None) and self.sets.get(name or "", self.protocol).tests:
                raise ValueError(f'{table}: tests goes with trials = "all"')
        for name, system in self.score_files.items():
            for unknown in (
                system.scores.keys() - {one or "" for one in sets} if isinstance(system.scores, dict) else ()
            ):
                raise ValueError(f"systems.{name}.scores: no set '{unknown}'. {suggestion(unknown, self.sets)}")
        if self.select.on and self.select.on not in self.sets:
            raise ValueError(f"select.on: no set '{self.select.on}'. {suggestion(self.select.on, self.sets)}")
        known, score_files = dict.fromkeys(self.systems), self.score_files
        for name, fusion in self.fusions.items():
            if name in known:
                raise ValueError(f"'{name}' names both a system and a fusion")
            for member in fusion.systems:
                if member not in known:
                    raise ValueError(f"fusions.{name}: no system '{member}'. {suggestion(member, known)}")
                if member in score_files and score_files[member].system_by:
                    raise ValueError(f"fusions.{name}: '{member}' stands for several systems, and cannot be fused")
            if isinstance(fusion, Logistic) and fusion.on is not None and fusion.on not in self.sets:
                raise ValueError(f"fusions.{name}: no set '{fusion.on}'. {suggestion(fusion.on, self.sets)}")
            if len(set(fusion.systems)) < len(fusion.systems):
                raise ValueError(f"fusions.{name} lists a system twice")
            known[name] = None
        return self

    _names_checked = model_validator(mode="after")(with_names_checked)
