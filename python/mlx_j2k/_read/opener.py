"""What every class that opens a user's file does about errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from errno import EIO
from typing import BinaryIO

from .._errors import CorruptError, DecodeError, ReadError, without_caller
from .place import Place
from .stream import opened


class Opener:
    """Opens a file for a library to parse, and names the file in errors."""

    _name: str
    _place: Place

    def _about(self, cause: str) -> str:
        return f"[{type(self).__name__}] {self._name}: {cause}"

    @contextmanager
    def _opened(self, place: Place, verdict: str) -> Iterator[BinaryIO]:
        """Opens the place, and keeps it as `_place` with the file's version."""
        self._name = place.name or ""
        with self._reading(verdict), opened(place) as (file, self._place):
            yield file

    @contextmanager
    def _reading(self, verdict: str) -> Iterator[None]:
        """Makes any error within into a `DecodeError` with a whole message.

        So the code within need only give a cause. The libraries raise all kinds of
        error on a bad file, and those become a `CorruptError` with this `verdict`.
        """
        try:
            yield
        except (ModuleNotFoundError, Warning):  # which are no faults of the file
            raise
        except DecodeError as error:
            cause = without_caller(error)
            if cause == str(error):
                error.args = (self._about(f"{cause}."),)
            else:  # an inner call has named its own file
                error.args = (f"[{type(self).__name__}] {cause}",)
            raise
        except Exception as error:
            if isinstance(error, OSError) and (error.filename or error.errno == EIO):
                raise ReadError(self._about(f"{error.strerror}.")) from error
            raise CorruptError(self._about(f"{verdict}: {error}")) from error
