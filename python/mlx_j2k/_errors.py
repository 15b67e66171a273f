"""The errors that users catch."""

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
