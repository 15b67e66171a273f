"""The `Decoder` that a command's arguments ask for."""

import argparse
from typing import Any

from .._decoder import Decoder


class UsageError(ValueError):
    """The arguments are wrong, whatever the files hold."""


def open_session(args: argparse.Namespace, **options: Any) -> Decoder:
    """Tries the options before any file is read, so that no file is blamed for them."""
    try:
        decoder = Decoder(backend=args.backend, max_samples=args.max_samples)
        decoder.prepare(b"", **options)
    except (TypeError, ValueError) as error:
        raise UsageError(error) from None
    return decoder
