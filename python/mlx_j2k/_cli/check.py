"""`mlx-j2k check`: finds the bad images among files, folders and archives."""

import argparse
import math
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NoReturn

from .._containers.base import Container, OtherCompressionError
from .._errors import DecodeError, ReadError
from .._extras import require
from .._image import Image
from .._read.file import File
from ..archive import Members
from ..dicom import Frames
from ..tiff import Tiles
from .files import format_at, is_folder
from .session import open_session
from .terminal import printable

Page = Sequence[Image] | DecodeError  # a TIFF page's tiles, or another file's images

BATCH_IMAGES, BATCH_SAMPLES = 256, 2**27
# An index into a batch that the user never sees would only mislead. The name that
# follows it is quoted as in Python, and may itself hold any punctuation.
PREFIX = re.compile(r"""^\[\w+\] (?:Image \d+ \(((['"])(?:\\.|(?!\2).)*\2)\))?""")


def check(args: argparse.Namespace) -> int:
    """Decode every image in full, and list the bad ones."""
    require("tqdm")
    from tqdm import tqdm  # type: ignore[import-untyped, unused-ignore]

    files = list_files(args.paths)
    if not files:
        raise ValueError("Found no JPEG 2000, DICOM or TIFF file.")
    bad: set[File] = set()
    skipped = samples = decoded = 0
    batch: list[tuple[File, Image]] = []

    def fail(file: File, error: Exception) -> None:
        bad.add(file)
        cause = PREFIX.sub(r"\1", str(error))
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
        open_session(args) as decoder,
        tqdm(total=len(files), unit="file", leave=False, miniters=0) as bar,
    ):
        for done, (file, named) in enumerate(files):
            for image in every_image(file, args.all):
                if isinstance(image, OtherCompressionError) and not named:
                    skipped += 1
                elif isinstance(image, DecodeError):
                    fail(file, image)
                else:
                    batch.append((file, image))
                    samples += math.prod(image.shape)
                    if len(batch) == BATCH_IMAGES or samples >= BATCH_SAMPLES:
                        flush(done)
        flush(len(files))

    summary = f"{len(bad)} bad of {len(files) - skipped} files"
    if skipped:
        summary += f"; skipped {skipped} with another compression"
    print(summary, file=sys.stderr)
    return bool(bad)


def list_files(paths: Sequence[str]) -> list[tuple[File, bool]]:
    """Each file to check, once, and whether the user named it."""
    files: dict[tuple[str, str], tuple[File, bool]] = {}
    for given in paths:
        named = not is_folder(given)
        for file in [File(given)] if named else filter(is_image, search(given)):
            folder, name = os.path.split(file._place.name or "")
            key = os.path.realpath(folder), name
            if named or key not in files:
                files[key] = file, named
    return list(files.values())


def is_image(file: File) -> bool:
    """macOS leaves "._" files of metadata beside the real ones, with their suffixes."""
    if os.path.basename(file._place.name or "").startswith("._"):
        return False
    return format_at(file) not in (None, "archive")


def search(path: str) -> Iterator[File]:
    """The files in a folder or an archive, at any depth."""
    if not os.path.isdir(path):
        yield from Members(path).values()
        return

    def refuse(error: OSError) -> NoReturn:
        raise ReadError(f"Cannot list {error.filename}: {error.strerror}.")

    seen = {os.path.realpath(path)}
    for folder, folders, names in os.walk(path, onerror=refuse, followlinks=True):
        # Data sets link to their parts, at times in a loop.
        for name in sorted(folders):
            folders.remove(name)
            if (real := os.path.realpath(os.path.join(folder, name))) not in seen:
                seen.add(real)
                folders.append(name)
        yield from (File(os.path.join(folder, name)) for name in sorted(names))


def every_image(file: File, others: bool) -> Iterator[Image | DecodeError]:
    """Each frame, or each tile of each page, or what is wrong with its header."""
    try:
        pages: Iterable[Page]
        if (found := format_at(file)) == "tiff":
            pages = Tiles._of_every_page(file._place)
        else:
            pages = [Frames(file) if found == "dicom" else [Image._of(file)]]
        for images in without_others(pages if others else map(only_j2k, pages)):
            if isinstance(images, DecodeError):
                yield images
                continue
            for index in range(len(images)):
                try:
                    image = images[index]
                    _ = image.shape
                except DecodeError as error:
                    yield error
                else:
                    yield image
    except DecodeError as error:
        yield error


def only_j2k(images: Page) -> Page:
    """Replaces images of another codec with the error that passes over them."""
    if isinstance(images, Container) and images._codec:
        cause = f"Expected JPEG 2000 compression, got {images._codec.name}."
        cause += " Give --all to check it."
        return OtherCompressionError(images._about(cause))
    return images


def without_others(pages: Iterable[Page]) -> Iterator[Page]:
    """Drops pages of another codec, such as a label, unless the file has no other."""
    others, ours = [], False
    for page in pages:
        if isinstance(page, OtherCompressionError):
            others.append(page)
        else:
            ours = True
            yield page
    if not ours:
        yield from others[:1]
