"""Embeddings from a pretrained ONNX model, such as WeSpeaker's."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from evalframe.errors import InputError, UnusableUtterance, suggestion
from evalframe.settings import UserPath
from evalframe.stage import Arrays, Extractor, register
from evalframe.support.extras import import_extra
from evalframe.vectors.hub import fetch_onnx
from evalframe.vectors.onnx_file import refuse_unless_self_contained

GPU, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
FATAL_ONLY = 4  # the runtime's errors reach the user as exceptions
MAX_FRAMES = 400_000  # 66 minutes at 10 ms. A network takes an utterance whole, and so does each layer's output


@register
class Onnx(Extractor):
    """The state is the model's bytes, so the store knows it by its content, and workers need no file and no hub."""

    kind = "onnx"
    path: UserPath | None = None
    name: str | None = None
    file: str | None = None
    revision: str | None = None
    output: str | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.path) == bool(self.name):
            raise ValueError("give either the path of an ONNX file or the name of a Hugging Face repository")
        if self.path and (self.file or self.revision):
            raise ValueError("file and revision go with name, not with path")
        return self

    @property
    def title(self) -> str:
        return str(self.path or self.name)

    def check_frames(self, dimension: int) -> None:
        with suppress(InputError):  # `start` reports it, along with the problems of other files
            expected = self._session(self._read(), "cpu").get_inputs()[0].shape[2]
            if isinstance(expected, int) and expected != dimension:
                raise ValueError(f"{self.title} takes frames of {expected} features, and these have {dimension}")

    def start(self) -> Arrays:
        self._session(model := self._read(), "cpu")
        return {"model": model}

    def derive(self, state: Arrays) -> dict[str, Any]:
        return {"session": self._session(state["model"], self.device)}

    def extract(self, state: dict[str, Any], frames: np.ndarray) -> np.ndarray:
        if len(frames) > MAX_FRAMES:
            raise UnusableUtterance(
                f"it has {len(frames):,} frames, and an ONNX model is given at most {MAX_FRAMES:,}; give segments"
            )
        session = state["session"]
        feed = {session.get_inputs()[0].name: np.asarray(frames[None], np.float32)}
        with _runtime_errors(
            f"{self.title} fails on {len(frames):,} frames of {frames.shape[1]} features", UnusableUtterance
        ):
            embedding = session.run([self.output] if self.output else None, feed)[0]
        if embedding.shape[-1:] != (embedding.size,):
            raise InputError(
                f"{self.title} gives an array of shape {embedding.shape} for an utterance, not one vector."
            )
        return embedding.ravel()

    def _read(self) -> np.ndarray:
        _runtime()  # before a download that would be of no use
        path = self.path or fetch_onnx(str(self.name), self.file, self.revision)
        try:
            return np.frombuffer(path.read_bytes(), np.uint8)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}.") from error

    def _session(self, model: np.ndarray, device: str) -> Any:
        runtime = _runtime()
        refuse_unless_self_contained(model.data, self.title)
        options = runtime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = FATAL_ONLY
        # Otherwise the runtime may take the bytes for its own format, which was not inspected.
        options.add_session_config_entry("session.load_model_format", "ONNX")
        providers = [GPU, CPU] if device != "cpu" and GPU in runtime.get_available_providers() else [CPU]
        with _runtime_errors(f"{self.title} is no ONNX model that onnxruntime can load"):
            session = runtime.InferenceSession(model.tobytes(), options, providers, read_config_from_model=False)
        if device == "cuda" and GPU not in session.get_providers():
            raise InputError('onnxruntime finds no CUDA device. Install onnxruntime-gpu, or set device = "auto".')
        self._check_input(session.get_inputs())
        self._check_output({one.name: one for one in session.get_outputs()})
        return session

    def _check_input(self, inputs: list[Any]) -> None:
        found = [(one.type, len(one.shape)) for one in inputs]
        if found != [("tensor(float)", 3)] or isinstance(inputs[0].shape[1], int):
            raise InputError(
                f"{self.title} must have one float input (batch, time, features) of any length in time. "
                f"It has: {', '.join(f'{one.name} {one.type} {one.shape}' for one in inputs) or 'none'}."
            )

    def _check_output(self, outputs: dict[str, Any]) -> None:
        if not self.output and len(outputs) != 1:
            raise InputError(f"{self.title} has {len(outputs)} outputs. Set output to one of: {', '.join(outputs)}.")
        if (name := self.output or next(iter(outputs))) not in outputs:
            raise InputError(f"{self.title} has no output '{name}'. {suggestion(name, outputs)}")
        if (kind := outputs[name].type) not in ("tensor(float)", "tensor(float16)", "tensor(double)"):
            raise InputError(f"{self.title}: the output '{name}' is a {kind}, not an embedding.")


def _runtime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # its official builds report usage unless told not to
    return import_extra("onnxruntime", "onnx", "The stage 'onnx'")


@contextmanager
def _runtime_errors(problem: str, kind: type[InputError] = InputError) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # those of onnxruntime share no other base
        raise kind(f"{problem}: {' '.join(str(error).split())}") from error
