"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs(extra: str) -> Iterator[None]:
    """Gives an import that fails within it the command that installs `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'[{extra}] {error}. Install it with: pip install "mlx-j2k[{extra}]"',
            name=error.name,
        ) from None
