"""`mlx-j2k decode`: one file to another format."""

import argparse
import io
import os
from typing import Any

import numpy as np

from .._decoder import Decoder
from .._extras import needs
from .files import contents, whole

FORMATS = (".npy", ".png", ".tif", ".tiff")


def decode(args: argparse.Namespace) -> int:
    """Decode a file to NumPy, PNG or TIFF."""
    suffix = args.output.suffix.lower()
    if suffix not in FORMATS:
        raise ValueError(
            f"Expected an output in {', '.join(FORMATS)}, got {args.output}."
        )
    if os.path.lexists(args.output) and not args.force:
        raise FileExistsError(f"{args.output} exists. Give --force to overwrite it.")

    images = contents(args.file, args.level)
    if args.frame is not None and not 0 <= args.frame < len(images):
        raise ValueError(f"Expected a frame below {len(images)}, got {args.frame}.")
    source = whole(images) if args.frame is None else images[args.frame]
    with Decoder(backend=args.backend, max_samples=args.max_samples) as decoder:
        pixels = decoder.decode(source, region=args.region, reduce=args.reduce)
    encoded = encode(np.asarray(pixels), suffix)  # first, so a failure leaves no file
    with open(args.output, "wb" if args.force else "xb") as file:
        file.write(encoded.getbuffer())
    return 0


def encode(pixels: Any, suffix: str) -> io.BytesIO:
    """`pixels`, which are (H, W, C) or (N, H, W, C), as a file."""
    file = io.BytesIO()
    channels = pixels.shape[-1]
    if suffix == ".npy":
        np.save(file, pixels)
        return file
    with needs("cli"):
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
