"""Scoring stored models against stored tests, by tiles or pair by pair."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from evalframe.engine.lists.join import TILE
from evalframe.engine.storage.artifact import Artifact, grouped
from evalframe.engine.storage.store import Block, Grid
from evalframe.engine.systems.enrolment import StoredBackground
from evalframe.engine.systems.pools import Selected
from evalframe.engine.work.shapes import Engine, Recipe
from evalframe.models.background import Background
from evalframe.stage import Arrays, Model

PANEL_BYTES = 64 << 20
CHECKED = 64  # models, and tests


@dataclass(frozen=True)
class Scorer:
    """Models against tests. A tile's shape depends on the two tables alone, and so do its scores' bits."""

    model: Model
    models: Artifact
    tests: Artifact | Selected
    background: StoredBackground

    @property
    def test_count(self) -> int:
        return self.tests.rows if isinstance(self.tests, Artifact) else len(self.tests)

    def _panels(self, model_start: int, test_start: int, size: int) -> tuple[Arrays, Any, Background]:
        models, offset = self.models.span(model_start, model_start + size)
        if self.models.block_rows > size:
            models = {name: one[offset : offset + size] for name, one in models.items()}
        tests: Any
        if isinstance(self.tests, Selected):
            tests = self.tests[test_start : test_start + size].frames()
        else:
            arrays, offset = self.tests.span(test_start, test_start + size)
            tests = arrays["vectors"][offset : offset + size]
        return models, tests, self.background.open(self.model)

    def check(self) -> None:
        if type(self.model).check_scores is not Model.check_scores:
            self.model.check_scores(*self._panels(0, 0, CHECKED))

    def tile(self, model_start: int, test_start: int) -> np.ndarray:
        shape = min(self.models.rows - model_start, TILE), min(self.test_count - test_start, TILE)
        return self.model.returned("score", self.model.score(*self._panels(model_start, test_start, TILE)), *shape)

    def trials(self, model: np.ndarray, test: np.ndarray, gather: bool) -> np.ndarray:
        """Scores picked from whole tiles, or gathered one by one from panels as large as memory allows."""
        size = TILE
        if gather and isinstance(self.tests, Artifact):
            size = 1 << max(PANEL_BYTES // self.tests.row_bytes("vectors"), TILE).bit_length() - 1
        test_panels = -(-self.test_count // size)
        scores = np.empty(len(model), np.float32)
        for panel, here in grouped((model // size).astype(np.int64) * test_panels + test // size):
            model_start, test_start = (size * index for index in divmod(panel, test_panels))
            rows = model[here] - model_start, test[here] - test_start
            if gather:
                own = self.model.score_pairs(*self._panels(model_start, test_start, size), *rows)
                scores[here] = self.model.returned("score_pairs", own, len(here))
            else:
                scores[here] = self.tile(model_start, test_start)[rows]
        return scores


def prepared(engine: Engine, model: Model, background: StoredBackground, tests: Artifact) -> Artifact:
    """The test vectors in the form that the model scores."""
    if type(model).prepare is Model.prepare:
        return tests
    blocks = [partial(_prepared_block, model, background, tests, block) for block in range(tests.block_count)]
    grid, sizes = Grid("utt", tests.rows, tests.block_rows), {"vectors": tests.row_bytes("vectors")}
    return engine.map(Recipe("prepared", [model, background, tests], grid, blocks, row_bytes=sizes))[0]


def _prepared_block(model: Model, background: StoredBackground, tests: Artifact, block: int) -> Block:
    with np.errstate(all="ignore"):
        return Block({"vectors": model.prepare(tests.read("vectors", [block]), background.open(model))})
