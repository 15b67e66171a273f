"""`mlx-j2k check`: finds the bad images among files and folders."""

import argparse
import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from .._containers.base import OtherCompressionError
from .._decoder import Decoder
from .._errors import DecodeError, ReadError
from .._extras import needs
from .._image import Image
from ..tiff import Tiles
from .files import contents, kind
from .terminal import printable

BATCH_IMAGES, BATCH_SAMPLES = 256, 2**27


def check(args: argparse.Namespace) -> int:
    """Decode every image in full, and list the bad ones."""
    with needs("cli"):
        from tqdm import tqdm  # type: ignore[import-untyped, unused-ignore]

    files = dict(found for path in args.paths for found in search(path))
    if not files:
        raise ValueError("Found no JPEG 2000, DICOM or TIFF file.")
    bad: set[Path] = set()
    skipped = samples = decoded = 0
    batch: list[tuple[Path, Image]] = []

    def fail(path: Path, error: Exception) -> None:
        bad.add(path)
        # An index into a batch that the user never sees would only mislead.
        cause = re.sub(r"^\[\w+\] (?:Image \d+ \((.*?)\)(?=: ))?", r"\1", str(error))
        tqdm.write(printable(f"{type(error).__name__}: {cause}"))

    def flush(files_done: int) -> None:
        nonlocal samples, decoded
        if batch:
            result = decoder.submit([image for _, image in batch]).wait()
            for index, error in sorted(result.errors.items()):
                fail(batch[index][0], error)
        samples, decoded = 0, decoded + len(batch)
        batch.clear()
        bar.set_postfix(images=decoded, refresh=False)
        bar.update(files_done - bar.n)

    with (
        Decoder(backend=args.backend, max_samples=args.max_samples) as decoder,
        tqdm(total=len(files), unit="file", leave=False, miniters=0) as bar,
    ):
        for done, (path, named) in enumerate(files.items()):
            for image in every_image(path):
                if isinstance(image, OtherCompressionError) and not named:
                    skipped += 1
                elif isinstance(image, DecodeError):
                    fail(path, image)
                else:
                    batch.append((path, image))
                    samples += math.prod(image.shape)
                    if len(batch) == BATCH_IMAGES or samples >= BATCH_SAMPLES:
                        flush(done)
        flush(len(files))

    summary = f"{len(bad)} bad of {len(files) - skipped} files"
    if skipped:
        summary += f"; skipped {skipped} with another compression"
    print(summary, file=sys.stderr)
    return bool(bad)


def search(path: Path) -> Iterator[tuple[Path, bool]]:
    """The files to check at `path`, and whether the user named each."""
    if not path.is_dir():
        yield path, True
        return

    def refuse(error: OSError) -> NoReturn:
        raise ReadError(f"Cannot list {error.filename}: {error.strerror}.")

    seen = {path.resolve()}
    for folder, folders, names in os.walk(path, onerror=refuse, followlinks=True):
        # Data sets link to their parts, at times in a loop.
        for name in sorted(folders):
            folders.remove(name)
            if (real := Path(folder, name).resolve()) not in seen:
                seen.add(real)
                folders.append(name)
        for name in sorted(names):
            # macOS leaves "._" files of metadata beside the real ones.
            if not name.startswith("._") and kind(Path(folder, name)):
                yield Path(folder, name), False


def every_image(path: Path) -> Iterator[Image | DecodeError]:
    """Each frame, or each tile of each level, or what is wrong with its header."""
    level, levels = 0, 1
    while level < levels:
        try:
            images = contents(path, level)
        except DecodeError as error:
            # Scanners may store a slide's smaller levels as JPEG.
            if not (level and isinstance(error, OtherCompressionError)):
                yield error
            images = []
        if isinstance(images, Tiles):
            levels = len(images._pyramid)
        level += 1
        for index in range(len(images)):
            try:
                image = images[index]
                _ = image.shape
            except DecodeError as error:
                yield error
            else:
                yield image
