"""A disk that takes no more, or nothing at all."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
FORBIDDEN = (errno.EACCES, errno.EPERM, errno.EROFS)


class DiskFull(OSError):
    """Its message names the place and the remedy."""


@contextmanager
def writing(place: object, remedy: str) -> Iterator[None]:
    """Raises DiskFull or PermissionError for those faults, with a message that names the place."""
    try:
        yield
    except Exception as error:
        # Polars keeps the number in its text alone.
        codes = (
            one for one in FULL + FORBIDDEN if one == getattr(error, "errno", 0) or f"(os error {one})" in str(error)
        )
        if not (code := next(codes, None)):
            raise
        fault = f"Cannot write to {place}: {os.strerror(code)}."
        if code in FORBIDDEN:
            raise PermissionError(f"{fault} Get the right to write there, or choose another place.") from error
        raise DiskFull(f"{fault} Make room and try again: what is finished is kept. {remedy}".strip()) from error
