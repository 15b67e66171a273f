"""A sequence whose items are made when they are asked for."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TypeVar, overload

_T = TypeVar("_T")


class LazySequence(Sequence[_T]):
    @abstractmethod
    def _item(self, index: int) -> _T:
        """Makes an item. The index is in range, and not negative."""

    @overload
    def __getitem__(self, index: int) -> _T: ...

    @overload
    def __getitem__(self, index: slice) -> list[_T]: ...

    def __getitem__(self, index: int | slice) -> _T | list[_T]:
        try:
            chosen = range(len(self))[index]
        except IndexError:
            raise IndexError(
                f"[{type(self).__name__}] Expected an index below {len(self)}, "
                f"got {index}."
            ) from None
        if isinstance(chosen, range):
            return [self._item(i) for i in chosen]
        return self._item(chosen)
