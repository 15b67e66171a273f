"""The errors that users catch, and how messages are worded.

A message starts with the name of what the user called, as in `[Slide] ...`.
"""

import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from . import _core


class DecodeError(ValueError):
    """An image cannot be decoded.

    `errors` has the error of every failed image of the batch, by index.
    """

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        self.errors: dict[int, DecodeError] = {}


class CorruptError(DecodeError):
    """The data is damaged, or is not JPEG 2000."""


class TruncatedError(DecodeError):
    """The data ends too soon."""


class UnsupportedError(DecodeError):
    """The image is valid, but it or an option given for it is beyond us."""


class LimitError(DecodeError):
    """The image is larger than a limit allows."""


class ReadError(DecodeError):
    """The file cannot be read."""


class BackendUnavailableError(RuntimeError):
    """The back end that was asked for is absent, or does not work here."""


def error_of(fault: _core.Fault, message: str) -> DecodeError:
    """The extension names each fault for its class."""
    error: DecodeError = globals()[fault.name](message)
    return error


def first_of(errors: dict[int, DecodeError]) -> DecodeError:
    """The error to raise for a batch: of its first failed image's kind."""
    first = errors[min(errors)]
    more = f" ({len(errors) - 1} more failed: see .errors)" if len(errors) > 1 else ""
    error = type(first)(f"{first}{more}")
    error.errors = dict(errors)
    return error


def without_caller(message: object) -> str:
    return re.sub(r"^\[\w+\] ", "", str(message))


@contextmanager
def called_as(caller: str) -> Iterator[None]:
    """Puts this name on the errors raised within, in place of any inner one."""
    try:
        yield
    except (DecodeError, TypeError) as error:
        error.args = (f"[{caller}] {without_caller(error)}",)
        raise


def check_choice(caller: str, name: str, value: object, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        *others, last = (f'"{choice}"' for choice in choices)
        raise ValueError(
            f"[{caller}] Expected {name} to be {', '.join(others)} or {last}, "
            f"got {value!r}."
        )


def warn(message: str) -> None:
    """Gives a warning that points at the line which called this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("mlx_j2k."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)
