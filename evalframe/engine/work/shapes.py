"""The shapes of work that the engine knows: map over blocks, reduce, and fit by repeated reductions.

Enrolment is a map over blocks of models. Each shape ends in an artifact, and computes only the blocks
that the store lacks. Work that regroups trials takes several passes, and only its outcome is stored.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from threading import RLock, local
from typing import Any, ClassVar, Protocol

import numpy as np
from cachetools import LRUCache

from evalframe.engine.storage import store
from evalframe.engine.storage.artifact import CACHE_BYTES, Artifact, Damaged, cached_per_process, forget_loaded
from evalframe.engine.storage.chunks import Ids
from evalframe.engine.storage.locations import Location, locate
from evalframe.engine.storage.scratch import Held, Scratch, scratch_folder
from evalframe.engine.storage.store import Block, Grid
from evalframe.engine.storage.usage import Usage
from evalframe.engine.work.room import Need
from evalframe.engine.work.scheduler import Scheduler, Task
from evalframe.errors import InputError, SharedFault
from evalframe.stage import MAX_PASSES, Arrays, Batch, Footprint, Trained
from evalframe.support.clock import thread_seconds

MAX_REPAIRS = 3
UNKNOWN_FOOTPRINT = Footprint()

FACTS = "facts_json"

Facts = dict[str, Any]


class Fitted(Protocol):
    """What `fit` calls: see `stage.Trained`."""

    kind: ClassVar[str]

    def start(self) -> Arrays: ...
    def accumulate(self, state: Arrays, batch: Batch) -> Arrays: ...
    def merge(self, first: Arrays, second: Arrays) -> Arrays: ...
    def update(self, state: Arrays, statistics: Arrays) -> tuple[Arrays, bool]: ...


class Progress(Protocol):
    def begin(self, label: str, tasks: int, minor: bool = False) -> Callable[[], None]:
        """Announce tasks of a stage, and return what to call as each ends. A `minor` one is logged only if slow."""


@dataclass(frozen=True)
class Recipe:
    """An artifact to make. `inputs` must cover all that its blocks depend on: their hash is its key.

    A forecast goes by `row_bytes`, an estimate of each array's size for an item, or by the `whole_bytes` of a single
    block, and makes only what has neither. The first of a fit's `passes` that is missing stands for them all.
    """

    kind: str
    inputs: Any
    grid: Grid = field(default_factory=Grid)
    blocks: Sequence[Callable[[], Block]] = ()
    ids: Ids = field(default_factory=dict)
    row_bytes: Mapping[str, int] | None = None
    whole_bytes: int | None = None
    passes: int = 1


class _Booking(local):
    """The system that a thread works for, and the processor time that its tasks took elsewhere."""

    owner = ""
    seconds_elsewhere = 0.0


class Engine:
    """Several threads may use it at once. Those that want one artifact wait for the first to make it."""

    def __init__(self, root: Location, scheduler: Scheduler, progress: Progress, usage: Usage | None = None) -> None:
        self.root = root
        self.usage = usage or Usage()
        self.scheduler = scheduler
        self._booking = _Booking()
        self._locks: dict[Location, RLock] = {}
        self._progress = progress
        self._finished: dict[Location, Artifact] = {}
        self._computed: set[Location] = set()
        self._used: dict[str, dict[Location, str]] = {}

    def map(self, *recipes: Recipe, here: bool = False) -> list[Artifact]:
        """Make artifacts block by block, in one graph; or `here`, if this process holds their data."""
        folders = [self._folder(recipe) for recipe in recipes]
        with self._holding(*folders):
            self._make({at: recipe for at, recipe in zip(folders, recipes, strict=True) if not self._find(at)}, here)
        return [self._finished[folder] for folder in folders]

    @contextmanager
    def _holding(self, *folders: Location) -> Iterator[None]:
        with ExitStack() as stack:
            for folder in sorted(folders, key=str):
                stack.enter_context(self._locks.setdefault(folder, RLock()))
            yield

    def _make(self, unfinished: dict[Location, Recipe], here: bool) -> None:
        calls = [
            partial(_make_block, folder, index, recipe.grid, recipe.blocks[index])
            for folder, recipe in unfinished.items()
            for index in store.missing_blocks(folder, len(recipe.blocks))
        ]
        if here:
            for call in calls:
                call()
        elif calls:
            kind = next(iter(unfinished.values())).kind
            self.scheduler.run([Task(kind, call) for call in calls], self._begin(kind, len(calls)))
        for folder, recipe in unfinished.items():
            self._finish(folder, recipe)

    def reduce[Value](
        self,
        recipe: Recipe,
        parts: Sequence[Callable[[], Value]],
        merge: Callable[[Value, Value], Value],
        finish: Callable[[Value], Arrays],
        repeat: int = 0,
    ) -> Artifact:
        """Merge the parts' results pairwise. The tree is fixed, so rounding does not depend on the workers."""
        kind = recipe.kind

        def write(folder: Location) -> None:
            leaves, root = _tree(kind, parts, merge)
            last = Task(f"{kind}-finish", partial(_store_reduction, folder, finish), root)
            label = f"{kind}, pass {repeat + 1}" if repeat else kind
            self.scheduler.run([*leaves, last], self._begin(label, len(leaves) + 1, minor=repeat > 0))

        return self._one_block(recipe, write)

    def _one_block(self, recipe: Recipe, write: Callable[[Location], None]) -> Artifact:
        """An artifact of one block, which `write` makes in its folder unless the store has it."""
        folder = self._folder(recipe)
        with self._holding(folder):
            if not self._find(folder):
                if store.missing_blocks(folder, 1):
                    write(folder)
                self._finish(folder, recipe)
        return self._finished[folder]

    def each[Value](self, label: str, calls: Sequence[Callable[[], Value]]) -> list[Value]:
        """The small results of calls that keep anything large in a scratch folder. Nothing is stored."""
        tasks = [Task(label, partial(_timed, call)) for call in calls]
        return self._results(label, tasks, tasks)

    def fold[Value](
        self, label: str, parts: Sequence[Callable[[], Value]], merge: Callable[[Value, Value], Value]
    ) -> Value:
        """Like `reduce`, for a value that is not stored."""
        leaves, root = _tree(label, parts, merge)
        return self._results(label, leaves, [root])[0]

    def _results(self, label: str, tasks: Sequence[Task], wanted: Sequence[Task]) -> list[Any]:
        if len(tasks) == 1:
            return [tasks[0].function()[0]]
        timed = self.scheduler.run(tasks, self._begin(label, len(tasks), minor=True), wanted) if tasks else []
        self._booking.seconds_elsewhere += sum(seconds for _, seconds in timed)
        return [value for value, _ in timed]

    def require_memory(self, need: Need) -> None:
        if need.least_memory > self.scheduler.worker_memory:
            raise InputError(need.refusal(self.scheduler.worker_memory))

    def scratch(self) -> AbstractContextManager[Scratch]:
        return scratch_folder(self.root)

    def keep(self, kind: str, grid: Grid, blocks: Sequence[Held], names: Sequence[str], ids: Ids) -> Artifact:
        """Store some arrays of held blocks as a table that is named by its content alone."""
        makers = [partial(_held_block, block, names) for block in blocks]
        return self.map(Recipe(kind, self._digests(kind, makers), grid, makers, ids), here=len(blocks) == 1)[0]

    def _digests(self, kind: str, makers: Sequence[Callable[[], Block]]) -> list[str]:
        return self.each(f"{kind}-digest", [partial(_digest, make) for make in makers])

    def remembered(self, recipe: Recipe, work: Callable[[], Facts]) -> Facts:
        """What `work` returns in this process, or returned before: arrays, artifacts and JSON values by name."""

        def write(folder: Location) -> None:
            before = self._booking.seconds_elsewhere
            facts, seconds = _timed(work)
            store.write_block(folder, 0, Grid(), _as_block(facts), seconds + self._booking.seconds_elsewhere - before)

        arrays = self._one_block(recipe, write).arrays()
        plain, references = json.loads(arrays.pop(FACTS).tobytes())
        for name, artifact_folder in references.items():
            self._used[self._booking.owner][self.root / artifact_folder] = artifact_folder.rpartition("-")[0]
            if not self._find(self.root / artifact_folder):
                work()  # its results are named by their content, so it makes the same ones again
            plain[name] = self._finished[self.root / artifact_folder]
        return plain | arrays

    def fit(
        self,
        stage: Fitted,
        inputs: Any,
        batches: Sequence[Callable[[], Batch]],
        state: Artifact | None = None,
        footprint: Footprint = UNKNOWN_FOOTPRINT,
    ) -> Artifact:
        """Train a stage, from its own start or from an earlier stage's `state`, and return its last state.

        Every pass is an artifact, and so a checkpoint.
        """
        of_pass = partial(Recipe, f"{stage.kind}-training", whole_bytes=footprint.state_bytes, passes=footprint.passes)
        for number in range(MAX_PASSES):
            visited = stage.batches_in_pass(number, len(batches)) if isinstance(stage, Trained) else range(len(batches))
            parts = [partial(_accumulate, stage, state, batches[at], at) for at in visited]
            state = self.reduce(
                of_pass([stage, inputs, state]), parts, stage.merge, partial(_update, stage, state), number
            )
            if state.read("_done")[0]:
                return state
        raise RuntimeError(f"The stage '{stage.kind}' did not end within {MAX_PASSES:,} passes.")

    def given(self, stage: Trained) -> Artifact:
        """The state of a stage that learns nothing. It is stored, so workers need not see the files that it reads."""
        arrays = stage.start() | {"_done": np.array([True])}
        return self.map(Recipe(f"{stage.kind}-state", arrays, blocks=[partial(Block, other=arrays)]), here=True)[0]

    @contextmanager
    def working_for(self, system: str, named: bool = True, part: str | None = None) -> Iterator[None]:
        """Book work to a system, which is `named` in any error of its own."""
        self._booking.owner = system
        try:
            yield
        except SharedFault:
            raise
        except InputError as error:
            prefix = f"System {system}{f', part {part}' if part else ''}: " * named
            raise InputError(*(prefix + problem for problem in error.problems)) from error
        finally:
            self._booking.owner = ""

    def repairing[Value](self, work: Callable[[], Value]) -> Value:
        """Do `work`, and again whenever it meets damage. All that is intact is reused."""
        repairs: Counter[str] = Counter()
        while True:
            try:
                return work()
            except Damaged as damage:
                repairs[damage.folder] += 1
                if repairs[damage.folder] > MAX_REPAIRS:
                    raise OSError(f"{damage.folder} does not read back as written. Check the disk.") from damage
                store.withdraw_damage(locate(damage.folder))
                self._finished.clear()
                self._used.clear()
                forget_loaded()

    def stage_counts(self) -> dict[str, int]:
        computed = len(self._computed & self._finished.keys())
        return {"computed": computed, "reused": len(self._finished) - computed}

    def cpu_seconds(self, owner: str) -> dict[str, float]:
        """What each stage of a system cost when it was first computed."""
        seconds: dict[str, float] = {}
        for folder, kind in self._used.get(owner, {}).items():
            if folder in self._finished:  # a point that failed left one unfinished
                seconds[kind] = round(seconds.get(kind, 0) + self._finished[folder].cpu_seconds, 3)
        return seconds

    def _folder(self, recipe: Recipe) -> Location:
        folder = self.root / f"{recipe.kind}-{store.fingerprint([recipe.inputs, recipe.grid, recipe.ids])}"
        self._used.setdefault(self._booking.owner, {})[folder] = recipe.kind
        return folder

    def _find(self, folder: Location) -> bool:
        if folder not in self._finished:
            self.usage.claim(folder.name)
            if artifact := store.finished(folder):
                self._finished[folder] = artifact
        return folder in self._finished

    def _finish(self, folder: Location, recipe: Recipe) -> None:
        self._finished[folder] = store.finish(folder, recipe.grid, recipe.ids)
        self._computed.add(folder)

    def _begin(self, kind: str, tasks: int, minor: bool = False) -> Callable[[], None]:
        return self._progress.begin(f"{self._booking.owner} {kind}".strip(), tasks, minor)


def trained_state(state: Artifact) -> Arrays:
    return {name: array for name, array in state.shared().items() if name != "_done"}


def _derived_size(derived: dict[str, Any]) -> int:
    """A few small ones stay, and a large one goes before the next pass's is kept."""
    return int(np.clip(sum(getattr(one, "nbytes", 0) for one in derived.values()), CACHE_BYTES // 4, CACHE_BYTES))


@cached_per_process(LRUCache(CACHE_BYTES, _derived_size), key=lambda stage, state: (repr(stage), state))
def _derived(stage: Trained, state: Artifact) -> dict[str, Any]:
    return stage.derive(trained_state(state))


def working_state(stage: object, state: Artifact) -> dict[str, Any]:
    """The trained state, with what the stage derives from it."""
    if isinstance(stage, Trained) and type(stage).derive is not Trained.derive:
        return trained_state(state) | _derived(stage, state)
    return trained_state(state)


def _timed[Value](function: Callable[..., Value], *inputs: tuple[Any, float]) -> tuple[Value, float]:
    """A result, and the processor time that it and its inputs took."""
    start = thread_seconds()
    result = function(*(value for value, _ in inputs))
    return result, thread_seconds() - start + sum(seconds for _, seconds in inputs)


def _tree[Value](
    label: str, parts: Sequence[Callable[[], Value]], merge: Callable[..., Value]
) -> tuple[list[Task], Task]:
    leaves = level = [Task(label, partial(_timed, part)) for part in parts]
    while len(level) > 1:
        pairs = zip(level[::2], level[1::2], strict=False)
        merged = [Task(f"{label}-merge", partial(_timed, merge), *pair) for pair in pairs]
        level = merged + level[2 * len(merged) :]
    return leaves, level[0]


def _held_block(held: Held, names: Sequence[str]) -> Block:
    return Block(held.read(names))


def _digest(make: Callable[[], Block]) -> str:
    return store.fingerprint(make().table)


def _as_block(facts: Facts) -> Block:
    arrays = {name: value for name, value in facts.items() if isinstance(value, np.ndarray)}
    references = {name: Path(value.folder).name for name, value in facts.items() if isinstance(value, Artifact)}
    plain = {name: value for name, value in facts.items() if name not in arrays and name not in references}
    return Block(other=arrays | {FACTS: np.frombuffer(json.dumps([plain, references]).encode(), np.uint8)})


def _make_block(folder: Location, index: int, grid: Grid, make: Callable[[], Block]) -> None:
    store.write_block(folder, index, grid, *_timed(make))


def _store_reduction(folder: Location, finish: Callable[[Any], Arrays], merged: tuple[Any, float]) -> None:
    arrays, seconds = _timed(finish, merged)
    store.write_block(folder, 0, Grid(), Block(other=arrays), seconds)


def _accumulate(stage: Fitted, state: Artifact | None, batch: Callable[[], Batch], number: int) -> Arrays:
    return stage.accumulate(working_state(stage, state) if state else stage.start(), replace(batch(), number=number))


def _update(stage: Fitted, state: Artifact | None, statistics: Arrays) -> Arrays:
    updated = stage.update(trained_state(state) if state else stage.start(), statistics)
    if not isinstance(updated, tuple):
        raise InputError(f"The stage '{stage.kind}': update must return a state, and whether training is over.")
    arrays, done = {name: np.asarray(one) for name, one in updated[0].items()}, updated[1]
    if faulty := [name for name, array in arrays.items() if not np.isfinite(array).all()]:
        raise InputError(f"Training the stage '{stage.kind}' gave non-finite values in '{faulty[0]}'.")
    return arrays | {"_done": np.array([done])}
