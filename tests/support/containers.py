"""DICOM and TIFF files around given codestreams."""

import numpy as np

from .encoders import classic, pixels


def picture(shape, seed=0, **kind):
    return pixels(np.random.default_rng(seed), shape, **kind)


def cut(image, tile):
    """The tiles of `image` in row-major order, padded with zeros at the edges."""
    padded = np.pad(image, [(0, tile[0]), (0, tile[1]), (0, 0)])
    return [
        padded[y : y + tile[0], x : x + tile[1]].copy()
        for y in range(0, image.shape[0], tile[0])
        for x in range(0, image.shape[1], tile[1])
    ]


def dicom(frames, like, syntax=90, fragments=1, table="basic", **attributes):
    """A data set of encoded `frames`, each of the shape and type of `like`."""
    import pydicom
    from pydicom.encaps import encapsulate, encapsulate_extended

    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = f"1.2.840.10008.1.2.4.{syntax}"
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.SOPInstanceUID = "1.2.3"
    dataset.Rows, dataset.Columns, dataset.SamplesPerPixel = like.shape
    grey = like.shape[2] == 1
    dataset.PhotometricInterpretation = "MONOCHROME2" if grey else "YBR_RCT"
    dataset.PlanarConfiguration = 0
    dataset.BitsAllocated = dataset.BitsStored = 8 * like.itemsize
    dataset.PixelRepresentation = int(like.dtype.kind == "i")
    dataset.NumberOfFrames = len(frames)
    frames = [bytes(frame) for frame in frames]
    if table == "extended":
        dataset.PixelData, *tables = encapsulate_extended(frames)
        dataset.ExtendedOffsetTable, dataset.ExtendedOffsetTableLengths = tables
    else:
        dataset.PixelData = encapsulate(frames, fragments, has_bot=table == "basic")
    dataset["PixelData"].VR = "OB"
    dataset.update(attributes)
    return dataset


def place_frames(dataset, corners, lengths=False):
    """Gives each frame its `(y, x)`. Writers state sequences' `lengths`, or do not."""
    import pydicom

    groups = []
    for y, x in np.asarray(corners).tolist():
        place, group = pydicom.Dataset(), pydicom.Dataset()
        place.XOffsetInSlideCoordinateSystem = place.YOffsetInSlideCoordinateSystem = 1
        place.ZOffsetInSlideCoordinateSystem = 0
        place.RowPositionInTotalImagePixelMatrix = y + 1
        place.ColumnPositionInTotalImagePixelMatrix = x + 1
        group.PlanePositionSlideSequence = [place]
        group["PlanePositionSlideSequence"].is_undefined_length = not lengths
        group.is_undefined_length_sequence_item = not lengths
        groups.append(group)
    dataset.PerFrameFunctionalGroupsSequence = groups
    dataset["PerFrameFunctionalGroupsSequence"].is_undefined_length = not lengths


def save(dataset, path):
    dataset.save_as(path, enforce_file_format=True)
    return path


def tiff(path, levels, tile=(32, 48), encode=classic, missing=(), **settings):
    """A pyramid of the images in `levels`. The first lacks the `missing` tiles."""
    import tifffile

    with tifffile.TiffWriter(path, bigtiff=settings.pop("bigtiff", False)) as file:
        for level, image in enumerate(levels):
            tiles = [bytes(encode(part)) for part in cut(image, tile)]
            for index in () if level else missing:
                tiles[index] = b""
            grey = image.shape[2] == 1
            defaults = {
                "compression": 33005,
                "photometric": "minisblack" if grey else "rgb",
                "subfiletype": int(level > 0),
                "metadata": None,
            }
            file.write(
                iter(tiles),
                shape=image.shape[:2] if grey else image.shape,
                dtype=image.dtype,
                tile=tile,
                **defaults | settings,
            )
    return path
