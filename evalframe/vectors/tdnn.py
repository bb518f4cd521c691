"""The x-vector network (Snyder et al. 2018) in torch, and its training steps.

The network is a function of named arrays. torch's modules would draw from the generator that all threads share.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Lock

import numpy as np
import torch
from torch.nn import functional

from evalframe.errors import InputError
from evalframe.stage import Arrays

FRAME_LAYERS = {"frame1": (5, 1), "frame2": (3, 2), "frame3": (3, 3), "frame4": (1, 1), "frame5": (1, 1)}  # taps, gap
CONTEXT = 1 + sum((taps - 1) * gap for taps, gap in FRAME_LAYERS.values())
POOLED_PER_CHANNEL = 1500 / 512
VARIANCE_FLOOR = 1e-5
FRAMES_PER_CALL = 2000
ADAM_DECAYS = (0.9, 0.98)
ADAM_FLOOR = 1e-8
MOMENTS = ("momentum", "energy")

_setting_threads = Lock()


def initial_arrays(features: int, channels: int, classes: int, random: np.random.Generator) -> Arrays:
    """Weights, batch normalization's statistics and the optimizer's state, before any step."""
    pooled = round(channels * POOLED_PER_CHANNEL)
    sizes = [features, *[channels] * (len(FRAME_LAYERS) - 1), pooled]
    shapes: dict[str, tuple[int, ...]] = {
        layer: (sizes[at + 1], sizes[at], 1, taps) for at, (layer, (taps, _)) in enumerate(FRAME_LAYERS.items())
    }
    shapes |= {"segment1": (channels, 2 * pooled), "segment2": (channels, channels), "speakers": (classes, channels)}
    learned: Arrays = {}
    running: Arrays = {}
    for layer, (outputs, *inputs) in shapes.items():
        learned[f"{layer}.weight"] = random.uniform(-1, 1, (outputs, *inputs)) / np.sqrt(np.prod(inputs))
        if layer != "speakers":
            learned[f"{layer}.bias"] = np.zeros(outputs)
        if layer in (*FRAME_LAYERS, "segment1"):
            running |= {f"{layer}.mean": np.zeros(outputs), f"{layer}.variance": np.ones(outputs)}
    moments = {f"{name}.{moment}": np.zeros(array.shape) for name, array in learned.items() for moment in MOMENTS}
    arrays = learned | running | moments | {"adam.steps": np.zeros(1)}
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def embedding_part(arrays: Arrays) -> Arrays:
    """Without what only training needs."""
    return {
        name: array
        for name, array in arrays.items()
        if name.startswith(("input.", "frame", "segment1.")) and not name.endswith(MOMENTS)
    }


@dataclass(frozen=True)
class Step:
    """Chunks (chunk, time, feature) and their speakers. Where `kept` is false, a chunk is masked."""

    chunks: np.ndarray
    kept: np.ndarray
    classes: np.ndarray
    learning_rate: float
    margin: float


class Network:
    """A copy of the arrays on a device. They include `input.mean` and `input.scale`."""

    def __init__(self, arrays: Arrays, device: str = "cpu") -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise InputError('x-vectors: torch finds no CUDA device. Set device = "auto" or "cpu".')
        self.device = "cuda" if device != "cpu" and torch.cuda.is_available() else "cpu"
        with _one_thread():
            self.tensors = {name: self._tensor(array) for name, array in arrays.items()}

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        # Channels last is how frames lie in memory anyway, and convolutions are fastest on it.
        tensor = torch.tensor(array, device=self.device)
        return tensor.contiguous(memory_format=torch.channels_last) if array.ndim == 4 else tensor

    def arrays(self) -> Arrays:
        return {name: np.ascontiguousarray(tensor.numpy(force=True)) for name, tensor in self.tensors.items()}

    def _affine(self, layer: str) -> tuple[torch.Tensor, torch.Tensor]:
        return self.tensors[f"{layer}.weight"], self.tensors[f"{layer}.bias"]

    def _activated(self, layer: str, values: torch.Tensor, training: bool) -> torch.Tensor:
        mean, variance = self.tensors[f"{layer}.mean"], self.tensors[f"{layer}.variance"]
        return functional.batch_norm(values.relu_(), mean, variance, training=training)

    def _standardized(self, frames: torch.Tensor) -> torch.Tensor:
        return (frames - self.tensors["input.mean"]) * self.tensors["input.scale"]

    def _frame_moments(self, standardized: torch.Tensor, training: bool = False) -> torch.Tensor:
        """The last frame layer's means and mean squares over time: (2, chunk, channel)."""
        values = standardized.unsqueeze(1).permute(0, 3, 1, 2)
        for layer, (_, gap) in FRAME_LAYERS.items():
            values = functional.conv2d(values, *self._affine(layer), dilation=(1, gap))
            values = self._activated(layer, values, training)
        values = values.permute(0, 2, 3, 1).squeeze(1)
        return torch.stack([values.mean(1), (values * values).mean(1)])

    def _embedded(self, moments: torch.Tensor) -> torch.Tensor:
        deviation = (moments[1] - moments[0] ** 2).clamp(min=VARIANCE_FLOOR).sqrt()
        return functional.linear(torch.cat([moments[0], deviation], 1).float(), *self._affine("segment1"))

    def __call__(self, frames: torch.Tensor) -> torch.Tensor:
        """The embeddings of (chunk, time, feature) in one piece, a form that torch can export."""
        return self._embedded(self._frame_moments(self._standardized(frames)))

    def embed(self, utterances: Iterable[np.ndarray]) -> np.ndarray:
        with _one_thread(), torch.no_grad():
            return torch.cat([self._embedded(self._moments_in_pieces(one)) for one in utterances]).numpy(force=True)

    def _moments_in_pieces(self, frames: np.ndarray) -> torch.Tensor:
        """Pieces overlap by the context, so each output frame is pooled once."""
        if (lacking := CONTEXT - len(frames)) > 0:
            frames = np.pad(frames, [(lacking // 2, lacking - lacking // 2), (0, 0)], "edge")
        outputs = len(frames) - CONTEXT + 1
        moments = torch.zeros((), device=self.device)
        for start in range(0, outputs, FRAMES_PER_CALL):
            count = min(FRAMES_PER_CALL, outputs - start)
            piece = self._tensor(frames[None, start : start + count + CONTEXT - 1])
            moments = moments + self._frame_moments(self._standardized(piece)).double() * (count / outputs)
        return moments

    def train(self, steps: Iterable[Step], scale: float, weight_decay: float) -> float:
        """Take the steps by AdamW, and return their mean loss."""
        learned = {name: one for name, one in self.tensors.items() if name.endswith(("weight", "bias"))}
        weights, losses = [one.requires_grad_() for one in learned.values()], []
        with _one_thread(), torch.enable_grad():
            for step in steps:
                loss = self._loss(step, scale)
                gradients = dict(zip(learned, torch.autograd.grad(loss, weights), strict=True))
                self._descend(gradients, step.learning_rate, weight_decay)
                losses.append(loss.item())
        return float(np.mean(losses))

    def _loss(self, step: Step, scale: float) -> torch.Tensor:
        """Additive-margin softmax."""
        masked = self._standardized(self._tensor(step.chunks)) * self._tensor(step.kept)
        hidden = self._activated("segment1", self._embedded(self._frame_moments(masked, True)), True)
        hidden = functional.linear(hidden, *self._affine("segment2"))
        cosines = functional.linear(functional.normalize(hidden), functional.normalize(self.tensors["speakers.weight"]))
        classes = self._tensor(step.classes)
        margins = step.margin * functional.one_hot(classes, cosines.shape[1])
        return functional.cross_entropy(scale * (cosines - margins), classes)

    @torch.no_grad()
    def _descend(self, gradients: dict[str, torch.Tensor], learning_rate: float, weight_decay: float) -> None:
        taken = self.tensors["adam.steps"].add_(1).item()
        momentum_share, energy_share = (1 - decay**taken for decay in ADAM_DECAYS)
        for name, gradient in gradients.items():
            momentum = self.tensors[f"{name}.momentum"].lerp_(gradient, 1 - ADAM_DECAYS[0])
            energy = self.tensors[f"{name}.energy"].lerp_(gradient.square(), 1 - ADAM_DECAYS[1])
            spread = (energy / energy_share).sqrt_().add_(ADAM_FLOOR)
            weight = self.tensors[name].mul_(1 - learning_rate * weight_decay)
            weight.addcdiv_(momentum, spread, value=-learning_rate / momentum_share)


@contextmanager
def _one_thread() -> Iterator[None]:
    """Sums depend on how many threads share them."""
    before = _set_own_threads(1)
    try:
        yield
    finally:
        _set_own_threads(before)


def _set_own_threads(count: int) -> int:
    """Set torch's thread count for the calling thread alone, and return the former one."""
    # torch also takes the count as the default of new threads, so a new thread puts that back.
    with _setting_threads, ThreadPoolExecutor(1) as newcomer:
        before, default = torch.get_num_threads(), newcomer.submit(torch.get_num_threads).result()
        torch.set_num_threads(count)
        newcomer.submit(torch.set_num_threads, default).result()
    return before
