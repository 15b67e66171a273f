"""Text for the terminal, which file names must not be able to command."""

import sys

from .._errors import without_caller


def printable(text: str) -> str:
    """`text` with escapes for all that a terminal would obey or could not show."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def complain(error: object) -> None:
    print(f"mlx-j2k: {printable(without_caller(error))}", file=sys.stderr)
