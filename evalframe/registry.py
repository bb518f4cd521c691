"""The stages that experiment files can name, by slot and kind."""

from importlib import import_module
from typing import TYPE_CHECKING

from evalframe.errors import InputError

if TYPE_CHECKING:
    from evalframe.stage import Stage

# Importing a stage registers it. That waits until one is named, since score files need none.
STAGE_MODULES = (
    "frontend.mfcc",
    "frontend.sdc",
    "frontend.fbank",
    "vectors.glds",
    "vectors.supervector",
    "vectors.ivector",
    "vectors.xvector",
    "vectors.onnx",
    "vectors.projections",
    "vectors.nap",
    "vectors.scaling",
    "models.svm",
    "models.gmm",
    "models.cosine",
    "models.gaussian",
    "models.plda",
    "frontend.tokens",
    "frontend.phones",
    "frontend.gmm_tokens",
    "vectors.ngrams",
    "models.prlm",
)
REGISTRY: dict[str, dict[str, type["Stage"]]] = {}


def is_built_in(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == "evalframe"


def load_built_in_stages() -> None:
    for module in STAGE_MODULES:
        import_module(f"evalframe.{module}")


def take_kind(cls: type["Stage"]) -> None:
    """Only the same class may take a kind again."""
    if not is_built_in(cls):
        load_built_in_stages()
    kind, known = vars(cls).get("kind"), REGISTRY.setdefault(cls.slot, {})
    if not (isinstance(kind, str) and kind and kind == kind.lower()):
        raise InputError(
            f'{cls.__name__} needs a kind of its own, in lower case and with no annotation: kind = "name".'
        )
    if (other := known.get(kind, cls)).__qualname__ != cls.__qualname__ or other.__module__ != cls.__module__:
        raise InputError(f"{cls.__name__}: the kind '{kind}' is that of {other.__module__}.{other.__name__}.")
    known[kind] = cls
