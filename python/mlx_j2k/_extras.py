"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs(extra: str) -> Iterator[None]:
    """Gives an import that fails within it the command that installs the package.

    Each optional package has the same name on PyPI as in an import.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        raise ModuleNotFoundError(
            f"[{extra}] {error}. Install it with: pip install {package}",
            name=error.name,
        ) from None
