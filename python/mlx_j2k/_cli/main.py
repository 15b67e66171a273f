"""The arguments and the exit status."""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import __version__
from .._errors import BackendUnavailableError
from .check import check
from .decode import FORMATS, decode
from .doctor import doctor
from .info import info
from .session import UsageError
from .terminal import complain


def main(argv: Sequence[str] | None = None) -> int:
    args = parser().parse_args(argv)
    for library in ("pydicom", "tifffile"):  # we report their errors ourselves
        logging.getLogger(library).setLevel(logging.CRITICAL)
    try:
        return int(args.run(args))
    except BrokenPipeError:  # as in `| head`; spare the flush at exit too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 130
    except (ValueError, OSError, ImportError, BackendUnavailableError) as error:
        complain(error)
        return 2 if isinstance(error, UsageError) else 1


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="mlx-j2k",
        description="Reads JPEG 2000 and HTJ2K, alone or inside DICOM, TIFF and SVS.",
    )
    top.add_argument("--version", action="version", version=__version__)
    commands = top.add_subparsers(required=True)
    session = argparse.ArgumentParser(add_help=False)
    add = session.add_argument
    add("--backend", choices=["auto", "cpu", "metal", "cuda"], default="auto")
    add("--max-samples", type=int, default=2**30, metavar="N", help="in one image")

    def command(run: Any, *parents: argparse.ArgumentParser) -> Any:
        sub = commands.add_parser(
            run.__name__, help=run.__doc__, description=run.__doc__, parents=parents
        )
        sub.set_defaults(run=run)
        return sub.add_argument

    add = command(info)
    add("files", nargs="+")
    add("--json", action="store_true", help="print a JSON list, an object a file")

    add = command(decode, session)
    add("file")
    add("output", type=Path, help=f"its suffix picks the format: {' '.join(FORMATS)}")
    add("--region", nargs=4, type=int, metavar=("Y", "X", "H", "W"), help="a crop")
    add("--reduce", type=int, default=0, metavar="N", help="halve the size N times")
    add("--frame", type=int, metavar="N", help="only this DICOM frame or TIFF tile")
    add("--level", type=int, default=0, metavar="N", help="a slide's level")
    add(
        "--thumbnail",
        type=int,
        nargs="?",
        const=1024,
        metavar="SIDE",
        help="all of it, shrunk to fit in SIDE pixels (default: 1024)",
    )
    add("--force", action="store_true", help="overwrite the output if it exists")

    add = command(check, session)
    add("paths", nargs="+", help="files, or folders and archives to search")
    add("--all", action="store_true", help="decode JPEG and other codecs too")

    command(doctor)
    return top
