"""Errors that the user can fix, and a collector that reports them all at once."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

EXAMPLES_SHOWN = 10


class InputError(Exception):
    """Bad input. Each problem names its cause and, where there is one, the remedy."""

    @property
    def problems(self) -> tuple[str, ...]:
        return tuple(map(str, self.args))

    def __str__(self) -> str:
        if len(problems := self.problems) == 1:
            return problems[0]
        return "\n".join([f"{len(problems)} problems:", *(f"- {problem}" for problem in problems)])

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of the frames, which say nothing about the input."""
        return [f"{type(self).__name__}: {self}"]


class UnusableUtterance(InputError):
    """One utterance cannot give a vector. The run may drop it if the user allows that."""


class SharedFault(InputError):
    """No fault of the system that meets it: the workers or the store are unfit, or an input is being changed."""


class Problems:
    """Gathers problems so that one run names all of them."""

    def __init__(self) -> None:
        self._found: dict[str, None] = {}

    @property
    def found(self) -> bool:
        return bool(self._found)

    def add(self, *problems: str) -> None:
        self._found.update(dict.fromkeys(problems))

    @contextmanager
    def caught(self, prefix: str = "") -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.add(*(prefix + problem for problem in error.problems))

    def raise_if_any(self) -> None:
        if self._found:
            raise InputError(*self._found)


def some(items: Sequence[object], total: int | None = None, separator: str = ", ") -> str:
    """The first few of `total` items, and how many more there are."""
    hidden = (len(items) if total is None else total) - EXAMPLES_SHOWN
    shown = separator.join(str(item) for item in items[:EXAMPLES_SHOWN])
    return f"{shown}{separator}and {hidden:,} more" if hidden > 0 else shown


def some_of(names: Sequence[str], chosen: Iterable[object]) -> str:
    """The first few of the names that a mask chooses."""
    return some([name for name, is_chosen in zip(names, chosen, strict=True) if is_chosen])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or all of them if none is near."""
    by_folded = {name.lower(): name for name in known}
    nearest = get_close_matches(word.lower(), by_folded, n=1)
    if nearest:
        return f"Did you mean '{by_folded[nearest[0]]}'?"
    return f"Known: {', '.join(by_folded.values()) or 'none'}."
