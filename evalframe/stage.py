"""What a stage is: frozen settings plus the few methods that the engine calls.

Stages work on NumPy arrays. They know nothing of Dask, Zarr or where their input lies.
"""

import inspect
import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic_core import to_jsonable_python

from evalframe.errors import InputError
from evalframe.formats.files import whole_content
from evalframe.registry import is_built_in, take_kind
from evalframe.settings import Settings, UserPath

if TYPE_CHECKING:
    from evalframe.models.background import Background

Arrays = dict[str, np.ndarray]
Items = Sequence[np.ndarray] | np.ndarray  # utterances: each one's frames, or a table of their vectors
CLASS = "#class"  # a column of every list: each utterance's speaker, or its language if that is the task
MAX_PASSES = 10_000  # of a stage's training


def added(first: Arrays, second: Arrays, joined: Collection[str] = ()) -> Arrays:
    """Two blocks' statistics together: summed by name, except that the `joined` ones follow one another."""
    return {
        name: np.concatenate([one, second[name]]) if name in joined else one + second[name]
        for name, one in first.items()
    }


class Stage(Settings, ABC):
    """One step of a system. Raise `version` whenever the same settings start to give other results."""

    slot: ClassVar[str]
    kind: ClassVar[str]
    version: ClassVar[int] = 1
    list_settings: ClassVar[tuple[str, ...]] = ()  # these enter keys through the utterances that they list

    def identity(self) -> dict[str, Any]:
        """What names this stage's results in the store. Files enter by their content."""
        settings = self.model_dump(exclude=set(self.list_settings))
        identity = {"kind": self.kind, "version": self.version} | to_jsonable_python(_by_content(settings))
        outside = [cls for cls in type(self).__mro__ if issubclass(cls, Stage) and not is_built_in(cls)]
        if outside:
            identity["source"] = list(map(_source, outside))
        return identity

    def returned(self, method: str, array: Any, *shape: int | None) -> np.ndarray:
        """What a method returned, if it has this shape, where None is any length. Broadcasting hides faults."""
        found = np.shape(array)
        if len(found) != len(shape) or any(size not in (None, own) for size, own in zip(shape, found, strict=True)):
            expected = ", ".join("any" if size is None else str(size) for size in shape)
            raise InputError(f"The stage '{self.kind}': {method} gave the shape {found}, where ({expected}) is needed.")
        return np.asarray(array)

    def returned_arrays(self, method: str, arrays: Any) -> Arrays:
        if not (isinstance(arrays, dict) and all(isinstance(one, np.ndarray) for one in arrays.values())):
            raise InputError(f"The stage '{self.kind}': {method} must return a dictionary of arrays.")
        return arrays


def _by_content(setting: Any) -> Any:
    if isinstance(setting, dict):
        return {name: _by_content(one) for name, one in setting.items()}
    if isinstance(setting, list | tuple):
        return list(map(_by_content, setting))
    if isinstance(setting, set | frozenset):
        return sorted(map(_by_content, setting), key=str)
    return whole_content(setting) if isinstance(setting, Path) else setting


def _source(cls: type) -> str:
    """The text of the module that defines a class; in a notebook, which has none, the class and all that it uses."""
    try:
        return inspect.getsource(sys.modules[cls.__module__])
    except OSError, TypeError, KeyError:
        import cloudpickle

        return cloudpickle.dumps(cls).hex()


@dataclass(frozen=True)
class Batch:
    """Training utterances: frames (time, dimension) or a vector each. `number` is the batch's place in its list.

    `classes` numbers their speakers, or languages, from 0 if the stage needs classes. A transform gets each class in
    one batch.
    """

    items: Items
    classes: np.ndarray | None = None
    number: int = 0


@dataclass(frozen=True)
class Footprint:
    """For estimates of the room that a job needs: a vector's length, the passes of training, and a state's size."""

    length: int = 512
    passes: int = 1
    state_bytes: int = 0


class Trained(Stage):
    """A stage that learns by repeated passes over a list: the background, unless it names `train`."""

    needs_classes: ClassVar[bool] = False
    list_settings: ClassVar[tuple[str, ...]] = ("train",)
    train: UserPath | None = None

    @property
    def learns(self) -> bool:
        """If not, it needs no list, and its state is that of `start`."""
        return type(self).accumulate is not Trained.accumulate

    @property
    def class_column(self) -> str | None:
        """The column of its list that gives the batches' classes."""
        return CLASS if self.needs_classes else None

    @property
    def chosen_classes(self) -> Sequence[str]:
        """The only classes of its list that it learns from, unless it takes all."""
        return ()

    def check_training(self, utterances: int, classes: int) -> None:
        """Raise InputError if a list of this size cannot train the stage."""

    def check_length(self, length: int) -> None:
        """Raise InputError if it cannot learn from vectors of this length."""

    def gathered_bytes(self, utterances: int, dimension: int) -> int:
        """The memory that one worker needs to learn from so many vectors, if that is much. InputError if none does."""
        return 0

    def start(self) -> Arrays:
        """The state before the first pass."""
        return {}

    def derive(self, state: Arrays) -> dict[str, Any]:
        """What a process works out from a state once, and adds to it for all methods but `update`. It is not stored."""
        return {}

    def batches_in_pass(self, number: int, batches: int) -> Sequence[int]:
        """Which of the batches the pass of this number, from 0, visits."""
        return range(batches)

    def accumulate(self, state: Arrays, batch: Batch) -> Arrays:
        """The statistics of one batch."""
        raise NotImplementedError

    def merge(self, first: Arrays, second: Arrays) -> Arrays:
        """The statistics of two batches together."""
        return added(first, second)

    def update(self, state: Arrays, statistics: Arrays) -> tuple[Arrays, bool]:
        """The next state, and whether training is over."""
        raise NotImplementedError


class Adaptable(Trained):
    """A stage that can be adapted to the unlabelled list `adapt`, from the domain of the trials.

    The adapted state serves enrolment, tests, cohorts and later `adapt` lists. Training lists keep the first one.
    """

    list_settings = ("train", "adapt")
    adapt: UserPath | None = None

    @property
    @abstractmethod
    def adapter(self) -> Trained:
        """What learns from that list, starting from this stage's trained state."""


class UtteranceStage(Trained):
    """A stage that works on whole utterances.

    If it is `shuffled`, a batch is a random sample of the list; otherwise it follows the order of the ids.
    """

    shuffled: ClassVar[bool] = False

    def batch_count(self, list_bytes: int) -> int | None:
        """How many batches, at most, a list of this stored size makes. By default each is a few megabytes."""
        return None


class FrameMap(UtteranceStage):
    """The trained last step of a front end."""

    slot = "features"

    @abstractmethod
    def apply(self, state: Arrays, frames: np.ndarray) -> np.ndarray:
        """An utterance's final frames."""


class FrontEnd(Stage):
    slot = "features"
    rate: int

    @property
    def highest_frequency(self) -> float:
        return self.rate / 2

    @property
    def steps(self) -> tuple["FrontEnd", FrameMap | None]:
        """What reads the audio, and what then has to be trained on its frames."""
        return self, None

    @property
    @abstractmethod
    def dimension(self) -> int:
        """The length of a final frame."""

    @abstractmethod
    def frames(self, samples: np.ndarray) -> np.ndarray:
        """Speech frames (time, dimension) of mono samples at `rate`, or UnusableUtterance."""


class Tokenizer(Stage):
    """A source of token strings: a `FrontEnd` that decodes audio, a `FrameMap` of the system's features, or files.

    Its frames are int64 rows (stream, symbol). A stream is one decoder's string, and streams follow one another.
    """

    slot = "tokens"


class Extractor(UtteranceStage):
    slot = "vectors"
    reads_tokens: ClassVar[bool] = False

    @property
    def basis(self) -> "Extractor | None":
        """An extractor whose vectors this one takes in place of frames, and whose trained state it starts from."""
        return None

    @property
    def chain(self) -> list["Extractor"]:
        return [*(self.basis.chain if self.basis else ()), self]

    def check_frames(self, dimension: int) -> None:
        """Raise ValueError if the settings do not suit frames of this length."""

    def footprint(self, dimension: int) -> Footprint:
        """On frames of this length."""
        return Footprint()

    def training_bytes(self, dimension: int) -> int:
        """The memory that a worker needs to train on frames of this length, if that is much."""
        return 0

    def extract(self, state: Arrays, frames: np.ndarray) -> np.ndarray:
        """One utterance's vector."""
        raise NotImplementedError

    def extract_all(self, state: Arrays, items: Items) -> np.ndarray:
        """The vectors of a block of utterances, for an extractor that gains by taking them together."""
        return np.stack([self.extract(state, item) for item in items])


class Transform(Trained):
    slot = "transforms"
    keeps_length: ClassVar[bool] = False
    rows_at_once: ClassVar[int] = 512  # short vectors then stay in the processor's cache from one transform to the next

    @property
    def basis(self) -> Trained | None:
        """What learns in its place, with only the settings that training depends on, so that others can share it."""
        return None

    @property
    def changes_vectors(self) -> bool:
        return True

    def length_after(self, length: int) -> int | None:
        """Of the vectors that it makes of vectors of this length, if that is known before training."""
        return length if self.keeps_length else None

    def from_basis(self, state: Arrays) -> Arrays:
        """Its own state, from that of its `basis`."""
        return state

    @abstractmethod
    def apply(self, state: Arrays, vectors: np.ndarray) -> np.ndarray:
        """Transformed vectors (utterance, dimension)."""


@dataclass(frozen=True)
class Target:
    """One model's enrolment vectors, and the background rows that must not be its negatives."""

    name: str
    vectors: np.ndarray
    excluded: np.ndarray


@dataclass(frozen=True)
class Targets:
    """A block of models. `vectors` has the `counts[0]` rows of the first, then those of the second, and so on.

    `excluded` has a row (model, background row) for each pair that is one speaker, or one language. If the vectors
    are themselves in the background, `background_rows` says where.
    """

    names: Sequence[str]
    vectors: np.ndarray
    counts: np.ndarray
    excluded: np.ndarray
    background_rows: np.ndarray | None = None

    def __iter__(self) -> Iterator[Target]:
        own = np.split(self.vectors, np.cumsum(self.counts)[:-1])
        for number, (name, vectors) in enumerate(zip(self.names, own, strict=True)):
            yield Target(name, vectors, self.excluded[self.excluded[:, 0] == number, 1])

    def means(self) -> np.ndarray:
        return run_means(self.vectors, self.counts)


def run_means(vectors: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The float64 mean of each run of so many consecutive rows."""
    if len(counts) == len(vectors):
        return vectors.astype(np.float64)
    means, starts = np.empty((len(counts), vectors.shape[1])), np.cumsum(counts) - counts
    for count in np.unique(counts).tolist():  # several times faster than np.add.reduceat
        runs = np.flatnonzero(counts == count)
        means[runs] = vectors[starts[runs, None] + np.arange(count)].sum(axis=1, dtype=np.float64) / count
    return means


class Model(Stage):
    """One that is also `Trained` learns from transformed vectors, and finds its state in `background.state`."""

    slot = "model"
    needs_background: ClassVar[bool] = False
    needs_gram: ClassVar[bool] = False
    gives_likelihoods: ClassVar[bool] = False  # so that languages can be set against one another as ratios
    models_per_block: ClassVar[int] = 32  # a power of two; fewer are taken if their vectors are long

    @property
    def extractor(self) -> Extractor | None:
        """The only vectors that this model works on. Their extractor's state is then `background.state`."""
        return None

    @property
    def ignores_shifts(self) -> bool:
        """Whether its scores stay the same when one vector is added to all, and it honours `background.centre`."""
        return False

    @property
    def reads_frames(self) -> bool:
        """Whether `tests` is a sequence of frames and not a table of vectors. It loads them as they are asked for."""
        return False

    @property
    def averages_first(self) -> bool:
        """Whether a model's vectors are averaged before the transforms, so that it gets copies of one vector."""
        return False

    @property
    def scores_pairs(self) -> bool:
        """Whether `score_pairs` exists. Otherwise sparse lists are scored by tiles too."""
        return type(self).score_pairs is not Model.score_pairs

    def check_enrolment(self, names: Sequence[str], utterances: np.ndarray, background: int | np.ndarray) -> None:
        """Raise InputError if models with so many utterances, and negatives, each cannot be trained."""

    @abstractmethod
    def enroll(self, targets: Targets, background: "Background") -> Arrays | tuple[Arrays, Arrays]:
        """Arrays with one row per model, and perhaps also arrays of any other length."""

    def prepare(self, tests: np.ndarray, background: "Background") -> np.ndarray:
        """Test vectors in the form that scoring takes, so that this work is not repeated for every tile."""
        return tests

    @abstractmethod
    def score(self, models: Arrays, tests: Any, background: "Background") -> np.ndarray:
        """Scores (model, test). `models` holds the arrays of consecutive `enroll` calls, joined."""

    def score_pairs(
        self, models: Arrays, tests: Any, background: "Background", model_rows: np.ndarray, test_rows: np.ndarray
    ) -> np.ndarray:
        """The score of each (model row, test row)."""
        raise NotImplementedError

    def check_scores(self, models: Arrays, tests: Any, background: "Background") -> None:
        """Raise InputError if the scores of these, a system's first models and tests, show it to be unsound."""


class TokenModel(Model, UtteranceStage):
    """A model of token strings, with no vectors: its batches, its targets' `vectors` and its tests are frames."""

    slot = "model"

    @property
    def reads_frames(self) -> bool:
        return True


def register[StageType: type[Stage]](cls: StageType) -> StageType:
    """Make a stage available to experiment files under its `kind`."""
    if hasattr(cls, "accumulate") and not issubclass(cls, Trained):
        raise InputError(f"{cls.__name__} has accumulate, so it must also subclass Trained.")
    take_kind(cls)
    return cls
