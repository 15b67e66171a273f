"""`mlx-j2k info`: what headers say."""

import argparse
import json
from typing import Any

from .._errors import DecodeError
from .._image import Image
from ..dicom import Frames
from ..tiff import Tiles
from .files import contents, whole
from .terminal import complain, printable


def info(args: argparse.Namespace) -> int:
    """Describe files from their headers."""
    records = []
    for path in args.files:
        try:
            records.append({"file": path, **describe(path)})
        except DecodeError as error:
            records.append({"file": path, "error": str(error)})
    if args.json:
        print(json.dumps(records, indent=2))
    else:
        for record in records:
            if "error" in record:
                complain(record["error"])
                continue
            print(printable(record.pop("file")))
            for key, value in record.items():
                print(f"  {key:<12}{value}")
    return any("error" in record for record in records)


def describe(path: str) -> dict[str, Any]:
    images = contents(path)
    image = whole(images)
    image = image if isinstance(image, Image) else image[0]
    record = {
        "shape": image.shape,
        "dtype": str(image.dtype).removeprefix("mlx.core."),
        "precision": image.precision,
        "levels": image.levels,
        "layers": image.layers,
        "tile_shape": image.tile_shape,
        "is_ht": image.is_ht,
        "icc_bytes": len(image.icc or b""),
    }
    if isinstance(images, Frames):
        record["frames"] = len(images)
    if isinstance(images, Tiles):
        record |= {"tiles": len(images), "pyramid": images._pyramid}
    return record
