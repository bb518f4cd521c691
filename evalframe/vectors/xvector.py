"""X-vectors, trained as in Kaldi: a few jobs each learn from one shard of the list, and their networks are averaged."""

from collections.abc import Iterator, Sequence
from math import ceil, cos, pi
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import Field

from evalframe.errors import InputError
from evalframe.stage import MAX_PASSES, Arrays, Batch, Extractor, Footprint, Items, added, register
from evalframe.support.extras import import_extra

if TYPE_CHECKING:
    from evalframe.vectors.tdnn import Step

STATE_BYTES_PER_SQUARED_CHANNEL = 200  # 17 weights, each with the optimizer's two moments
STATES_HELD = 4  # the state, the network's copy, a shard's outcome and the sum of those
STEP_BYTES_PER_CHANNEL = 56  # for each frame of a step: seven channels' worth of layers, before and after normalization
WIDTHS = {"double": 2, "raw": 1, "half": 1 / 2, "quarter": 1 / 4}
SHARD_BYTES = 1 << 30
FEWEST_JOBS, MOST_JOBS = 2, 8
WARM_UP = 0.1  # shares of the whole training
MARGIN_RISE = 0.4
INITIAL, ORDER, CHUNKS = range(3)  # independent streams of random numbers


@register
class Xvector(Extractor):
    """Pass 0 measures the list. Then come `rounds`, in each of which every shard is visited once."""

    kind = "xvector"
    needs_classes = True
    shuffled = True
    width: Literal["double", "raw", "half", "quarter"] = "raw"
    channels: int = Field(512, ge=8, le=4096, multiple_of=4)
    epochs: float = Field(10, gt=0, le=1000)
    rounds: int = Field(10, ge=1, le=1000)
    jobs: int | None = Field(None, ge=1, le=256)
    chunk_frames: int = Field(200, ge=20, le=10_000)
    chunks_per_step: int = Field(32, ge=2, le=4096)
    learning_rate: float = Field(0.003, gt=0, le=1)
    weight_decay: float = Field(0.05, ge=0, le=1)
    margin: float = Field(0.2, ge=0, lt=1)
    scale: float = Field(30, gt=0)
    time_mask: float = Field(0.1, ge=0, lt=1)
    feature_mask: float = Field(0.1, ge=0, lt=1)
    seed: int = Field(0, ge=0)
    device: Literal["auto", "cpu", "cuda"] = "auto"

    def check_training(self, utterances: int, classes: int) -> None:
        _require_torch()
        if classes < 2:
            raise InputError("x-vectors learn by telling speakers or languages apart, and their list has only one.")

    @property
    def _channels(self) -> int:
        return int(self.channels * WIDTHS[self.width])

    def footprint(self, dimension: int) -> Footprint:
        return Footprint(self._channels, self.rounds + 1, STATE_BYTES_PER_SQUARED_CHANNEL * self._channels**2)

    def training_bytes(self, dimension: int) -> int:
        step = self.chunks_per_step * self.chunk_frames * (STEP_BYTES_PER_CHANNEL * self._channels + 8 * dimension)
        return STATES_HELD * self.footprint(dimension).state_bytes + step

    def batch_count(self, list_bytes: int) -> int:
        shards = max(ceil(list_bytes / SHARD_BYTES), 1)
        if (passes := self.rounds * self._passes_per_round(shards) + 1) > MAX_PASSES:
            raise InputError(
                f"x-vectors would take {passes:,} passes over {shards:,} shards, and the limit is {MAX_PASSES:,}. "
                "Lower rounds or raise jobs."
            )
        return self._passes_per_round(shards) * self._jobs(shards)

    def _jobs(self, shards: int) -> int:
        return self.jobs or min(max(shards, FEWEST_JOBS), MOST_JOBS)

    def _passes_per_round(self, shards: int) -> int:
        return ceil(shards / self._jobs(shards))

    def batches_in_pass(self, number: int, batches: int) -> Sequence[int]:
        if number == 0:
            return range(batches)
        passes = self._passes_per_round(batches)
        round_number, place = divmod(number - 1, passes)
        order = np.random.default_rng([self.seed, ORDER, round_number]).permutation(batches)
        return sorted(order[place::passes].tolist())

    def accumulate(self, state: Arrays, batch: Batch) -> Arrays:
        if not state:
            return _measured(batch)
        _require_torch()
        from evalframe.vectors.tdnn import Network

        network = Network(_layers(state), self.device)
        loss = network.train(self._steps(state, batch), self.scale, self.weight_decay)
        frames = sum(map(len, batch.items))
        outcome = network.arrays() | {"loss": np.array([loss])}
        return {name: frames * array for name, array in outcome.items()} | {"weight": np.array([frames])}

    def merge(self, first: Arrays, second: Arrays) -> Arrays:
        return added(first, second, joined=["classes"])

    def update(self, state: Arrays, statistics: Arrays) -> tuple[Arrays, bool]:
        _require_torch()
        from evalframe.vectors.tdnn import embedding_part

        if not state:
            return self._untrained(statistics), False
        means = {name: array / int(statistics["weight"][0]) for name, array in statistics.items()}
        losses = np.r_[state["losses"], means["loss"]]
        done = len(losses) == state["passes"][0]
        layers = embedding_part(_layers(means)) if done else _layers(means)
        return layers | {"losses": losses, "passes": state["passes"]}, bool(done)

    def _untrained(self, measured: Arrays) -> Arrays:
        from evalframe.vectors.tdnn import initial_arrays

        mean = measured["sums"] / measured["count"]
        variance = measured["squares"] / measured["count"] - mean**2
        scale = 1 / np.sqrt(np.where(variance > np.finfo(np.float32).eps * mean**2, variance, np.inf))
        classes, random = int(measured["classes"].max()), np.random.default_rng([self.seed, INITIAL])
        return initial_arrays(len(mean), self._channels, classes, random) | {
            "input.mean": mean.astype(np.float32),
            "input.scale": scale.astype(np.float32),
            "losses": np.empty(0),
            "passes": np.array([self.rounds * self._passes_per_round(len(measured["classes"]))]),
        }

    def _steps(self, state: Arrays, batch: Batch) -> Iterator["Step"]:
        """One visit's steps. Their chunks hold `epochs` / `rounds` times the shard's frames."""
        from evalframe.vectors.tdnn import Step

        assert batch.classes is not None
        passed, lengths = len(state["losses"]), np.array([len(frames) for frames in batch.items])
        random = np.random.default_rng([self.seed, CHUNKS, passed, batch.number])
        steps = ceil(lengths.sum() * self.epochs / (self.rounds * self.chunk_frames * self.chunks_per_step))
        drawn = random.choice(len(lengths), (steps, self.chunks_per_step), p=lengths / lengths.sum())
        for step, utts in enumerate(drawn):
            chunks = np.stack([_chunk(batch.items[utt], self.chunk_frames, random) for utt in utts])
            kept_times = _outside_a_span(len(utts), self.chunk_frames, self.time_mask, random)
            kept_features = _outside_a_span(len(utts), chunks.shape[2], self.feature_mask, random)
            progress = (passed + (step + 0.5) / steps) / int(state["passes"][0])
            yield Step(
                chunks,
                kept_times[:, :, None] & kept_features[:, None, :],
                batch.classes[utts],
                self.learning_rate * min(progress / WARM_UP, 1) * (1 + cos(pi * progress)) / 2,
                self.margin * min(progress / MARGIN_RISE, 1),
            )

    def derive(self, state: Arrays) -> dict[str, Any]:
        if len(state["losses"]) < state["passes"][0]:
            return {}
        _require_torch()
        from evalframe.vectors.tdnn import Network

        return {"network": Network(_layers(state), self.device)}

    def extract(self, state: Arrays, frames: np.ndarray) -> np.ndarray:
        return self.extract_all(state, [frames])[0]

    def extract_all(self, state: dict[str, Any], items: Items) -> np.ndarray:
        return state["network"].embed(items)


def _require_torch() -> None:
    """Workers ask too, since they may run elsewhere than the check."""
    import_extra("torch", "torch", "The stage 'xvector'")


def _layers(arrays: Arrays) -> Arrays:
    """The network's own arrays, which are named layer.part."""
    return {name: array for name, array in arrays.items() if "." in name}


def _measured(batch: Batch) -> Arrays:
    assert batch.classes is not None
    return {
        "count": np.array([sum(map(len, batch.items))]),
        "sums": np.sum([frames.sum(axis=0, dtype=np.float64) for frames in batch.items], axis=0),
        "squares": np.sum([np.square(frames, dtype=np.float64).sum(axis=0) for frames in batch.items], axis=0),
        "classes": np.array([batch.classes.max() + 1]),  # one value for each shard
    }


def _chunk(frames: np.ndarray, length: int, random: np.random.Generator) -> np.ndarray:
    """A random stretch of the utterance, which repeats if it is too short."""
    start = random.integers(len(frames) - length + 1 if len(frames) >= length else len(frames))
    return frames.take(np.arange(start, start + length), axis=0, mode="wrap")


def _outside_a_span(rows: int, length: int, longest_share: float, random: np.random.Generator) -> np.ndarray:
    """Rows that are true but for one random span each."""
    spans = random.integers(round(longest_share * length) + 1, size=(rows, 1))
    offsets = np.arange(length) - random.integers(length - spans + 1)
    return (offsets < 0) | (offsets >= spans)
