"""Phone strings from pocketsphinx's allphone search.

Every utterance gets a process of its own. A decoder carries its noise estimate, cepstral mean, best Gaussians and
dither from one utterance into the next, holds the interpreter's lock while it works, and exits on a damaged model.
"""

import json
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from evalframe.errors import InputError, UnusableUtterance
from evalframe.frontend import phone_decoder
from evalframe.frontend.fbank import FULL_SCALE, Fbank
from evalframe.frontend.tokens import Labelled
from evalframe.settings import UserPath
from evalframe.stage import FrontEnd, register
from evalframe.support.clock import add_child_seconds
from evalframe.support.extras import import_extra

MODEL_FILES = ("mdef", "means", "variances", "transition_matrices", "feat.params")
LOG_PREFIX = re.compile(r'^[A-Z]+: "[^"]*", line \d+: ')
MESSAGES_SHOWN = 2  # later ones only follow from the first

Beam = Annotated[float, Field(ge=1e-300, lt=1)]


@register
class Phones(Labelled, FrontEnd):
    """Without `model`, the English acoustic model and phone language model that pocketsphinx ships."""

    kind = "pocketsphinx"
    model: UserPath | None = None
    phone_lm: UserPath | None = None
    rate: int = Field(16_000, ge=8000, le=48_000)
    beam: Beam = 1e-20
    phone_beam: Beam = 1e-20
    language_weight: float = Field(2, gt=0, le=100)
    context_dependent: bool = False
    silence_db: float = Field(-85, lt=0)

    @model_validator(mode="after")
    def _can_decode(self) -> Self:
        try:
            model, phone_lm = self._files
            if missing := [name for name in MODEL_FILES if not (model / name).is_file()]:
                raise InputError(f"{model} holds no {', '.join(missing)}. Give the folder of a Sphinx acoustic model.")
            if phone_lm and not phone_lm.is_file():
                raise InputError(f"{phone_lm} is no file. Give a phone language model in ARPA or Sphinx's binary form.")
            self._decoded(np.random.default_rng(0).uniform(-0.1, 0.1, self.rate // 10))
        except InputError as error:
            raise ValueError(str(error)) from error
        return self

    @property
    def _files(self) -> tuple[Path, Path | None]:
        shipped = Path(import_extra("pocketsphinx", "phones", "The tokenizer 'pocketsphinx'").get_model_path("en-us"))
        if self.model:
            return self.model, self.phone_lm
        return shipped / "en-us", self.phone_lm or shipped / "en-us-phone.lm.bin"

    def identity(self) -> dict[str, Any]:
        model, phone_lm = self._files
        with_files = self.model_copy(update={"model": model, "phone_lm": phone_lm})
        return Labelled.identity(with_files) | {"pocketsphinx": metadata.version("pocketsphinx")}

    @property
    def dimension(self) -> int:
        return 2

    def frames(self, samples: np.ndarray) -> np.ndarray:
        # The decoder finds phones in anything, so a filter bank first refuses what the other front ends do.
        Fbank(rate=self.rate, filters=8, silence_db=self.silence_db).frames(samples)
        if not np.isfinite(samples).all():  # also after its last whole frame
            raise UnusableUtterance("the audio has non-finite samples")
        if not (phones := self._decoded(samples)):
            raise UnusableUtterance(f"the decoder finds no phone in {len(samples):,} samples")
        return self.tokens(" ".join(phones))

    def _decoded(self, samples: np.ndarray) -> list[str]:
        model, phone_lm = self._files
        options = {"hmm": model, "samprate": self.rate, "allphone_ci": not self.context_dependent}
        options |= {"beam": self.beam, "pbeam": self.phone_beam, "lw": self.language_weight}
        request = json.dumps([sys.path, options, phone_lm], default=str)
        integers = (samples * FULL_SCALE).round().clip(-FULL_SCALE, FULL_SCALE - 1).astype(np.int16)
        command = [sys.executable, "-I", phone_decoder.__file__, request]
        done = subprocess.run(command, input=integers.tobytes(), capture_output=True, check=False)
        if done.returncode:
            lines = (LOG_PREFIX.sub("", line).strip(". ") for line in done.stderr.decode(errors="replace").splitlines())
            first = list(dict.fromkeys(filter(None, lines)))[:MESSAGES_SHOWN]
            said = "; ".join(first) or f"it ended with status {done.returncode}"
            raise InputError(
                f"pocketsphinx cannot decode with {model}{f' and {phone_lm}' if phone_lm else ''}: {said}. "
                f"Check that the files are whole, and made for rate = {self.rate}."
            )
        seconds, phones = json.loads(done.stdout.splitlines()[-1])
        add_child_seconds(seconds)
        return phones
