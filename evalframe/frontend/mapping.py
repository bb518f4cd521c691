"""Feature mapping (Reynolds 2003): move each frame from its channel's mixture to the root that all are adapted from.

Training fits the root, and then adapts it to the channels that a column gives. Without one, k-means on a sample of
the utterances gives first channels, and every utterance then joins its likeliest channel a few times over.
"""

from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from evalframe.errors import InputError, counted
from evalframe.settings import Settings, UserPath
from evalframe.stage import Arrays, Batch, FrameMap, added
from evalframe.vectors.mixture import Mixture
from evalframe.vectors.ubm import Components, Relevance, Ubm, map_offsets

MAX_CHANNELS = 100  # every utterance is scored by each one's mixture
SAMPLED_UTTERANCES = 1000
CLUSTERING_PASSES = 4


class MappingSettings(Settings):
    components: Components = 64
    by: str | None = Field(None, min_length=1)
    channels: int | None = Field(None, ge=2, le=MAX_CHANNELS)
    relevance: Relevance = 16
    train: UserPath | None = None

    @model_validator(mode="after")
    def _has_one_source_of_channels(self) -> Self:
        if (self.by is None) == (self.channels is None):
            raise ValueError("give either by, the column that names each channel, or channels, the number to find")
        return self


def marked(cepstra: np.ndarray, speech: np.ndarray) -> np.ndarray:
    """Every frame with a last column that marks speech: the form in which frames wait for their mapping."""
    return np.column_stack([cepstra, speech])


def unmarked(frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return frames[:, :-1], frames[:, -1] > 0


class ChannelMap(MappingSettings, FrameMap):
    """The state is the root's. Once that is trained it has `rounds`, and then the channels' means and variances."""

    kind = "mapping"

    @property
    def class_column(self) -> str | None:
        return self.by

    @property
    def _root(self) -> Ubm:
        return Ubm(components=self.components)

    def check_training(self, utterances: int, classes: int) -> None:
        if self.by and classes < 2:
            raise InputError(f"Feature mapping needs two channels, and all of its list has the same {self.by}.")
        if self.by and classes > MAX_CHANNELS:
            raise InputError(
                f"Feature mapping takes at most {MAX_CHANNELS} channels, and its list has {classes:,} values of "
                f"{self.by}. Name a coarser column as by, or give channels in its place."
            )
        if self.channels and self.channels > utterances:
            raise InputError(
                f"Feature mapping cannot find {self.channels} channels among {counted(utterances, 'utterance')}. "
                "Lower channels or name a larger list."
            )

    def derive(self, state: Arrays) -> dict[str, Any]:
        pairs = zip(state.get("channel_means", ()), state.get("channel_variances", ()), strict=True)
        return self._root.derive(state) | {"channels": [Mixture(state["weights"], *pair) for pair in pairs]}

    def accumulate(self, state: dict[str, Any], batch: Batch) -> Arrays:
        spoken = [cepstra[speech] for cepstra, speech in map(unmarked, batch.items)]
        if "rounds" not in state:
            return self._root.accumulate(state, Batch(spoken))
        if batch.classes is not None:
            channels = batch.classes.tolist()
        elif state["channels"]:
            channels = [_likeliest(state["channels"], frames) for frames in spoken]
        else:
            sample = np.stack([self._root.extract(state, frames) for frames in spoken])
            return {"sample": sample, "lots": np.random.default_rng(batch.number).random(len(sample))}
        moments = np.zeros((max(channels) + 1, self.components, 1 + 2 * spoken[0].shape[1]))
        for channel, frames in zip(channels, spoken, strict=True):
            moments[channel] += state["mixture"].moments(frames, order=2)
        return {"by_channel": moments}

    def merge(self, first: Arrays, second: Arrays) -> Arrays:
        if "sample" in first:
            both = added(first, second, joined=("sample", "lots"))
            drawn = np.argsort(both["lots"], kind="stable")[:SAMPLED_UTTERANCES]
            return {name: array[drawn] for name, array in both.items()}
        if "by_channel" in first:
            fewer, more = sorted([first["by_channel"], second["by_channel"]], key=len)
            return {"by_channel": np.concatenate([fewer + more[: len(fewer)], more[len(fewer) :]])}
        return self._root.merge(first, second)

    def update(self, state: Arrays, statistics: Arrays) -> tuple[Arrays, bool]:
        if "rounds" not in state:
            state, has_root = self._root.update(state, statistics)
            return state | {"rounds": np.array([0])} if has_root else state, False
        root, rounds = Mixture.of(state), state["rounds"] + 1
        if "sample" in statistics:
            channels = self._clustered(root, statistics["sample"])
        else:
            channels = [root.reestimated(own, state["floor"], self.relevance) for own in statistics["by_channel"]]
        means, variances = np.stack([one.means for one in channels]), np.stack([one.variances for one in channels])
        state = state | {"channel_means": means, "channel_variances": variances, "rounds": rounds}
        return state, self.by is not None or int(rounds[0]) > CLUSTERING_PASSES

    def _clustered(self, root: Mixture, sample: np.ndarray) -> list[Mixture]:
        from sklearn.cluster import KMeans
        from threadpoolctl import threadpool_limits

        points = map_offsets(sample, self.components, self.relevance) * np.sqrt(root.weights)[:, None]
        with threadpool_limits(1, "openmp"):  # the order of its threads' sums would vary
            labels = KMeans(self.channels, n_init=5, random_state=0).fit_predict(points.reshape(len(points), -1))
        totals = np.stack([sample[labels == label].sum(axis=0, dtype=np.float64) for label in np.unique(labels)])
        offsets = map_offsets(totals, self.components, self.relevance)
        return [Mixture(root.weights, root.means + root.deviations * own, root.variances) for own in offsets]

    def mapped(self, state: dict[str, Any], cepstra: np.ndarray, speech: np.ndarray) -> np.ndarray:
        """All frames, through the channel that suits the speech among them best."""
        root, channel = state["mixture"], state["channels"][_likeliest(state["channels"], cepstra[speech])]
        top = channel.likeliest(cepstra, 1)[0][0]
        return (channel.whitened(cepstra, top) * root.deviations[top] + root.means[top]).astype(np.float32)


def _likeliest(channels: list[Mixture], frames: np.ndarray) -> int:
    return int(np.argmax([channel.log_likelihood(frames) for channel in channels]))
