"""What planning asks of a trial list, answered by reductions over its stored blocks. No process holds the list."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import polars as pl

from evalframe.engine.lists.trials import StoredSet, StoredTrials, store_trials
from evalframe.engine.storage.artifact import Artifact
from evalframe.engine.work.shapes import Engine
from evalframe.errors import EXAMPLES_SHOWN, Problems
from evalframe.formats.numbering import places
from evalframe.plan.full import SIDES
from evalframe.plan.keys import cell_name
from evalframe.plan.trial_set import TrialSet
from evalframe.stage import Arrays, added


def read_lists(engine: Engine, sets: Sequence[TrialSet], problems: Problems | None = None) -> list[TrialSet]:
    """The sets of one group with their lists stored. Given `problems`, repeated trials are noted there."""
    trials = store_trials(engine, {one.name: one.key for one in sets}, by_name=True, problems=problems)
    return [replace(one, listed=StoredList(engine, trials, trials.sets[one.name])) for one in sets]


@dataclass(frozen=True)
class StoredList:
    engine: Engine
    pairs: StoredTrials
    stored: StoredSet

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.stored.trials, self.stored.targets, self.stored.left_out.get("unusable", 0)

    def _fold(self, of_block: Callable[[Arrays], Arrays], merge: Callable[[Arrays, Arrays], Arrays]) -> Arrays:
        stored = self.pairs.pairs, self.stored.labels, self.stored.listing
        parts = [partial(_of_listed, of_block, *stored, block) for block in range(self.stored.listing.block_count)]
        return self.engine.fold("ids", parts, merge)

    def _met(self, models: np.ndarray) -> Arrays:
        return self._fold(partial(_met, models, self.pairs.keying.tests), added)

    @cached_property
    def present(self) -> Arrays:
        """Which of the stored models and tests have a trial in this set."""
        everyone = {side: np.ones(getattr(self.pairs.keying, f"{side}s"), bool) for side in SIDES}
        is_whole = self.stored.trials == self.pairs.pairs.rows and not self.stored.repeats
        return everyone if is_whole else self._met(everyone["model"])

    @cached_property
    def models(self) -> pl.Series:
        return self.pairs.models.filter(self.present["model"]).alias("model")

    @cached_property
    def tests(self) -> pl.Series:
        return self.pairs.tests.filter(self.present["test"]).alias("test")

    @property
    def test_speakers(self) -> pl.Series:
        listing = self.stored.listing
        named = listing.names("test_speaker").filter(self.present["test"]) if "test_speaker" in listing else None
        return self.tests.clear() if named is None else named.filter(named != "")

    def tests_of(self, models: pl.Series) -> pl.Series:
        return self.pairs.tests.filter(self._met(places(self.pairs.models, models) >= 0)["test"]).alias("test")

    def by_model(self, column: str) -> pl.DataFrame:
        cells = self.stored.cells[cell_name(column)]
        codes = self._fold(partial(_model_cells, len(cells)), _united)["codes"]
        model, cell = np.divmod(codes, len(cells))
        return pl.DataFrame({"model": self.pairs.models.gather(model), "part": cells.gather(cell)}).unique()

    def among(self, pairs: pl.DataFrame) -> tuple[int, list[str]]:
        ids = {"model": self.pairs.models, "test": self.pairs.tests}
        model, test = (places(pairs[side], ids[side]).astype(np.int64) for side in SIDES)
        if not (known := (model >= 0) & (test >= 0)).any():
            return 0, []
        codes = np.sort(model[known] << 32 | test[known])
        found = self._fold(partial(_among, codes), partial(added, joined=["codes"]))["codes"]
        first = np.sort(found)[:EXAMPLES_SHOWN]
        return len(found), (ids["model"].gather(first >> 32) + " " + ids["test"].gather(first & 0xFFFFFFFF)).to_list()


def _of_listed(
    of_block: Callable[[Arrays], Arrays], pairs: Artifact, labels: Artifact, listing: Artifact, block: int
) -> Arrays:
    trials, listed = pairs.arrays([block]) | labels.arrays([block]), listing.read("line", [block]) > 0
    return of_block(trials if listed.all() else {name: column[listed] for name, column in trials.items()})


def _met(models: np.ndarray, tests: int, trials: Arrays) -> Arrays:
    """Which models and tests are in the trials of the chosen models."""
    chosen, sizes = models[trials["model"]], {"model": len(models), "test": tests}
    return {side: np.bincount(trials[side][chosen], minlength=size) > 0 for side, size in sizes.items()}


def _model_cells(cells: int, trials: Arrays) -> Arrays:
    return {"codes": np.unique(trials["model"].astype(np.int64) * cells + trials["cell"])}


def _united(first: Arrays, second: Arrays) -> Arrays:
    return {"codes": np.union1d(first["codes"], second["codes"])}


def _among(codes: np.ndarray, trials: Arrays) -> Arrays:
    own = np.sort(trials["model"].astype(np.int64) << 32 | trials["test"])
    sought = codes[codes.searchsorted(own[0]) : codes.searchsorted(own[-1], side="right")] if len(own) else own
    return {"codes": sought[own[own.searchsorted(sought)] == sought]}
