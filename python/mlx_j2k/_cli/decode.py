"""`mlx-j2k decode`: one file to another format."""

import argparse
import io
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._extras import require
from .._image import Image
from .._slides.slide import Slide, fitted
from .files import contents, slide_in, whole
from .session import UsageError, open_session

FORMATS = (".npy", ".png", ".tif", ".tiff")


def decode(args: argparse.Namespace) -> int:
    """Decode a file to NumPy, PNG or TIFF."""
    suffix = args.output.suffix.lower()
    if suffix not in FORMATS:
        raise UsageError(
            f"Expected an output in {', '.join(FORMATS)}, got {args.output}."
        )
    if args.frame is not None and args.frame < 0:
        raise UsageError(f"Expected a frame of 0 or more, got {args.frame}.")
    if args.thumbnail is not None:
        if args.thumbnail < 1:
            raise UsageError(f"Expected a side of 1 or more, got {args.thumbnail}.")
        if args.region or args.reduce or args.level:
            raise UsageError("--thumbnail takes no --region, --reduce or --level.")

    options = {"region": args.region, "reduce": args.reduce}
    with open_session(args, **options) as decoder:
        refuse_to_overwrite(args)
        slide = slide_in(args.file) if args.frame is None else None
        if slide and args.thumbnail:
            pixels = slide._thumbnail(args.thumbnail, decoder)
        else:
            source = level_of(slide, args.level) if slide else images_of(args)
            if args.thumbnail:
                first = source if isinstance(source, Image) else source[0]
                options = {"size": fitted(first, args.thumbnail), "reduce": "auto"}
            pixels = decoder.decode(source, **options)
    encoded = encode(np.asarray(pixels), suffix)
    refuse_to_overwrite(args)  # the file may have appeared meanwhile
    try:
        write(args.output, encoded.getbuffer())
    except OSError as error:
        raise OSError(f"Cannot write {args.output}: {error.strerror}.") from error
    return 0


def level_of(slide: Slide, level: int) -> Image:
    count = len(slide.pyramid)
    if not -count <= level < count:
        raise ValueError(f"Expected a level below {count}, got {level}.")
    return slide.pyramid[level]


def images_of(args: argparse.Namespace) -> Image | Sequence[Image]:
    images = contents(args.file, args.level)
    if args.frame is not None and args.frame >= len(images):
        raise ValueError(f"Expected a frame below {len(images)}, got {args.frame}.")
    return whole(images) if args.frame is None else images[args.frame]


def refuse_to_overwrite(args: argparse.Namespace) -> None:
    if os.path.lexists(args.output) and not args.force:
        raise FileExistsError(f"{args.output} exists. Give --force to overwrite it.")


def write(path: Path, data: memoryview) -> None:
    """Writes all of `data`, or else leaves `path` as it was."""
    if path.exists() and not path.is_file():  # a pipe has nothing to keep
        path.write_bytes(data)
        return
    target = Path(os.path.realpath(path))
    with tempfile.TemporaryDirectory(prefix=".mlx-j2k-", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        draft.write_bytes(data)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def encode(pixels: Any, suffix: str) -> io.BytesIO:
    """`pixels`, which are (H, W, C) or (N, H, W, C), as a file."""
    file = io.BytesIO()
    channels = pixels.shape[-1]
    if suffix == ".npy":
        np.save(file, pixels)
        return file
    require("imagecodecs", "tifffile")
    import imagecodecs
    import tifffile

    if suffix != ".png":
        tifffile.imwrite(
            file,
            pixels[..., 0] if channels == 1 else pixels,
            photometric="rgb" if channels in (3, 4) else "minisblack",
            planarconfig=None if channels == 1 else "contig",
        )
    elif pixels.ndim == 3 and channels <= 4 and pixels.dtype in (np.uint8, np.uint16):
        file.write(imagecodecs.png_encode(pixels))
    else:
        raise ValueError(
            "PNG holds one image of up to 4 channels of uint8 or uint16, not "
            f"{pixels.shape} of {pixels.dtype}. Write .npy or .tif instead."
        )
    return file
