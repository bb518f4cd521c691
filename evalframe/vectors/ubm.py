"""The universal background model, and the Baum-Welch statistics that supervectors, i-vectors and GMMs start from."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from evalframe.errors import InputError, counted
from evalframe.stage import Arrays, Batch, Extractor, Footprint, Trained
from evalframe.vectors.mixture import Mixture

MAX_COMPONENTS = 2048
MAX_MEANS = 250_000  # components times features: an utterance's statistics, and a model, then take 1 MB
PASSES_PER_LEVEL = 4
FRAMES_PER_COMPONENT_WHILE_GROWING = 500
FEWEST_FRAMES_PER_COMPONENT = 10
STARVED_BELOW_FRAMES = 3
NEGLIGIBLE_VARIANCE = 1e-12  # relative to the squared mean; below it lies float32 rounding

Components = Annotated[int, Field(ge=1, le=MAX_COMPONENTS)]
Relevance = Annotated[float, Field(ge=0.001)]


class UbmSettings(Trained):
    """Stages that agree on these build the same UBM, so the store trains it once and keeps one set of statistics."""

    components: Components = 512
    ubm_iterations: int = Field(10, ge=1, le=1000)
    variance_floor: float = Field(0.01, ge=1e-4, le=1)

    @property
    def ubm(self) -> "Ubm":
        return Ubm(**{name: getattr(self, name) for name in UbmSettings.model_fields})


class Ubm(UbmSettings, Extractor):
    """EM that doubles the mixture until it has its size.

    An utterance's vector is N, each component's count, and then F, each component's sum of (frame - mean) / deviation.
    """

    kind = "statistics"

    def footprint(self, dimension: int) -> Footprint:
        passes = 1 + PASSES_PER_LEVEL * max((self.components - 1).bit_length() - 1, 0) + self.ubm_iterations
        return Footprint(self.components * (dimension + 1), passes, 8 * self.components * dimension)

    def check_frames(self, dimension: int) -> None:
        if (size := self.components * dimension) > MAX_MEANS:
            raise ValueError(
                f"The means of {self.components:,} components on {dimension:,} features have {size:,} dimensions, "
                f"and the limit is {MAX_MEANS:,}. Lower components or the number of features"
            )

    def derive(self, state: Arrays) -> dict[str, Any]:
        return {"mixture": Mixture.of(state)}

    def accumulate(self, state: dict[str, Any], batch: Batch) -> Arrays:
        frames = np.concatenate(batch.items)
        if "mixture" not in state:
            squares = np.einsum("td,td->d", frames, frames, dtype=np.float64)
            return {"frames": np.array([len(frames)]), "sums": frames.sum(axis=0, dtype=np.float64), "squares": squares}
        mixture, stride = state["mixture"], 1
        if len(mixture) < self.components:
            stride = max(int(state["frames"][0]) // (FRAMES_PER_COMPONENT_WHILE_GROWING * len(mixture)), 1)
        return {"moments": mixture.moments(frames[::stride], order=2)}

    def update(self, state: Arrays, statistics: Arrays) -> tuple[Arrays, bool]:
        if "moments" not in statistics:
            return self._grown(self._one_gaussian(statistics)), False
        moments, floor = statistics["moments"], state["floor"]
        # A starved component would shrink onto a frame or two. Half of a heavy one takes its place.
        fed = moments[:, 0] >= STARVED_BELOW_FRAMES
        mixture = Mixture.of(state).only(fed).reestimated(moments[fed], floor).split(len(fed), floor)
        passes = int(state["passes"][0]) + 1
        state = state | mixture.arrays() | {"passes": np.array([passes])}
        if len(mixture) == self.components:
            return state, passes == self.ubm_iterations
        return self._grown(state) if passes == PASSES_PER_LEVEL else state, False

    def _one_gaussian(self, statistics: Arrays) -> Arrays:
        frames, needed = int(statistics["frames"][0]), FEWEST_FRAMES_PER_COMPONENT * self.components
        if frames < needed:
            raise InputError(
                f"A mixture of {counted(self.components, 'component')} needs at least {needed:,} speech frames, and "
                f"its training list has {frames:,}. Lower components or name a larger list."
            )
        mean = statistics["sums"] / frames
        variance = statistics["squares"] / frames - mean**2
        if (constant := np.flatnonzero(variance <= NEGLIGIBLE_VARIANCE * mean**2)).size:
            raise InputError(
                f"Feature {constant[0]}, counted from 0, is the same in all training frames, so no mixture can be "
                "fitted. Check the audio of the training list."
            )
        state = Mixture(np.ones(1), mean[None], variance[None]).arrays()
        return state | {"floor": self.variance_floor * variance, "frames": statistics["frames"]}

    def _grown(self, state: Arrays) -> Arrays:
        mixture = Mixture.of(state)
        grown = mixture.split(min(2 * len(mixture), self.components), state["floor"])
        return state | grown.arrays() | {"passes": np.array([0])}

    def extract(self, state: dict[str, Any], frames: np.ndarray) -> np.ndarray:
        moments = state["mixture"].moments(frames, order=1)
        return np.concatenate([moments[:, 0], moments[:, 1:].ravel()], dtype=np.float32)


def counts_and_sums(statistics: np.ndarray, components: int) -> tuple[np.ndarray, np.ndarray]:
    """N (row, component) and F (row, component * dimension) of a table of the UBM's vectors."""
    return statistics[:, :components], statistics[:, components:]


def map_offsets(statistics: np.ndarray, components: int, relevance: float) -> np.ndarray:
    """How far MAP adaptation moves each mean, in deviations: (row, component, dimension)."""
    counts, sums = counts_and_sums(statistics, components)
    return sums.reshape(*counts.shape, -1) / (counts + relevance)[..., None]
