"""Opens a TIFF with tifffile, and lists its pages."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage


@contextmanager
def parsed_tiff(stream: BinaryIO, keep_pages: bool = False) -> Iterator[TiffFile]:
    """tifffile would follow a damaged link between pages for ever, so we look first."""
    import tifffile

    with tifffile.TiffFile(stream) as file:
        file.pages.cache = keep_pages
        seen = set()
        for page in file.pages:
            if page.offset in seen:
                raise ValueError("its directories form a loop")
            seen.add(page.offset)
        yield file


def families(file: TiffFile) -> Iterator[list[TiffPage]]:
    """Each page, with the smaller levels that may hang from it as SubIFDs.

    tifffile stops silently at a link that leads nowhere, as in a file cut short.
    """
    for index, each in enumerate(file.pages):
        page = each.aspage()
        family = [page, *(smaller.aspage() for smaller in page.pages or ())]
        yield family
        if len(family) <= np.count_nonzero(page.subifds or ()):
            raise ValueError(f"a level of page {index} is missing")
    file.filehandle.seek(file.pages.next_page_offset or 0)
    if any(file.filehandle.read(file.tiff.offsetsize)):
        raise ValueError(f"page {len(file.pages)} is missing")


def named_pages(file: TiffFile) -> Iterator[tuple[TiffPage, str]]:
    """Every page, with the words that follow the file's name in a message about it."""
    levels = [level.keyframe.offset for level in file.series[0].levels]
    for index, family in enumerate(families(file)):
        for level, page in enumerate(family):
            if page.offset in levels:
                words, level = "", levels.index(page.offset)
            else:
                words = f", page {index}"
            yield page, words + (f", level {level}" if level else "")
