"""`mlx-j2k info`: what headers say."""

import argparse
import json
import warnings
from typing import Any

from .._errors import DecodeError, UnsupportedError, without_caller
from .._image import Image
from .._slides.slide import Slide
from ..dicom import Frames, Series
from ..tiff import Tiles
from .files import contents, is_folder, product_in, slide_in, whole
from .terminal import complain, printable

Record = dict[str, Any]


def info(args: argparse.Namespace) -> int:
    """Describe files, slides, series and products from their headers."""
    records = []
    for path in args.files:
        try:
            records.append({"file": path, **describe(path)})
        except (DecodeError, OSError) as error:
            records.append({"file": path, "error": without_caller(error)})
    if args.json:
        print(json.dumps(records, indent=2))
    else:
        for record in records:
            if "error" in record:
                complain(record["error"])
                continue
            print(printable(record.pop("file")))
            show(record)
    return any("error" in record for record in records)


def show(record: Record, indent: str = "  ") -> None:
    for key, value in record.items():
        if key == "series":
            for each in value:
                print(printable(f"{indent}{key:<11} {each.pop('uid')}"))
                show(each, indent * 2)
        else:
            print(printable(f"{indent}{key:<11} {value}"))


def describe(path: str) -> Record:
    if product := product_in(path):
        about = {"bands": product.bands, "crs": product.crs}
        return of_image(product.image()) | about | {"transform": product.transform}
    if slide := slide_in(path):
        record = of_image(slide.image)
        if not is_folder(path):
            with warnings.catch_warnings(action="ignore"):  # Slide has given its own
                record["tiles"] = len(Tiles(path))
        return record | of_slide(slide)
    if is_folder(path):
        found = Series._each_in(path)
        if series := [{"uid": uid} | of_series(each) for uid, each in found]:
            return {"series": series}
        raise UnsupportedError(
            f"{path} holds no DICOM slide, DICOM series or Sentinel-2 product."
        )
    images = contents(path)
    image = whole(images)
    record = of_image(image if isinstance(image, Image) else image[0])
    if isinstance(images, Frames):
        record["frames"] = len(images)
        if images._is_slide:
            from .._slides.dicom import mpp_of  # which needs pydicom

            record["mpp"] = mpp_of(images._dataset)
    if isinstance(images, Tiles):
        record |= {"tiles": len(images), "pyramid": images._pyramid}
    return record


def of_image(image: Image) -> Record:
    return {
        "shape": image.shape,
        "dtype": str(image.dtype).removeprefix("mlx.core."),
        "precision": image.precision,
        "levels": image.levels,
        "layers": image.layers,
        "tile_shape": image.tile_shape,
        "is_ht": image.is_ht,
        "icc_bytes": len(image.icc or b""),
    }


def of_slide(slide: Slide) -> Record:
    return {
        "pyramid": [level.shape for level in slide._contents.levels],
        "downsamples": slide.downsamples,
        "mpp": slide.mpp,
        "channels": slide.channel_names,
    }


def of_series(series: Series | DecodeError) -> Record:
    if isinstance(series, DecodeError):
        return {"error": without_caller(series)}
    return {"slices": len(series), "spacing": series.spacing} | of_image(series[0])
