"""Slides of every format, of a scene whose pixels tell where they are."""

import imagecodecs
import numpy as np
import tifffile

from .containers import cut, dicom, place_frames, save
from .encoders import classic

SHAPE, MPP = (803, 1007), 0.2527  # odd sides, so that no level's ratio is whole
ICC = b"a profile, which nothing reads".ljust(200)
TILE = 112
PERIOD = 256
LABEL = np.full((192, 240, 3), 30, np.uint8)  # with the proportions of a level
_TO_YCBCR = np.array(
    [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]]
)


def scene(y, x):
    """RGB at level-0 positions. Red waves along y, and green along x."""
    y, x = np.broadcast_arrays(y[:, None], x[None])
    waves = [128 + 100 * np.sin(2 * np.pi * at / PERIOD) for at in (y, x)]
    return np.stack([*waves, np.full(y.shape, 160.0)], -1)


def level(step, shape=SHAPE, rounding=np.floor):
    """Its pixel is exactly `step` wide, and its size is rounded."""
    centres = ((np.arange(rounding(n / step)) + 0.5) * step for n in shape)
    return scene(*centres).round().astype(np.uint8)


def misplacement(patch, region):
    """How far a patch of the scene lies from its region, in level-0 `(y, x)`."""
    patch, errors = np.asarray(patch, float), []
    for axis in 0, 1:
        start, length, count = region[axis], region[axis + 2], patch.shape[axis]
        phases = (
            (start + (np.arange(count) + 0.5) * length / count) * 2 * np.pi / PERIOD
        )
        basis = np.stack([np.sin(phases), np.cos(phases), np.ones(count)], 1)
        wave = patch[..., axis].mean(1 - axis)
        # The filter of a resize is cut short at the borders.
        sine, cosine, _ = np.linalg.lstsq(basis[1:-1], wave[1:-1])[0]
        errors.append(np.arctan2(cosine, sine) * PERIOD / (2 * np.pi))
    return np.array(errors)


def encode(tile, compression):
    """By TIFF's code. Aperio's JPEG tiles are RGB, and its 33003 ones are YCbCr."""
    if compression == 7:
        return imagecodecs.jpeg8_encode(tile, 95, colorspace="rgb", outcolorspace="rgb")
    if compression == 33003:
        tile = (tile @ _TO_YCBCR.T + (0, 128, 128)).round().clip(0, 255)
        return classic(tile.astype(np.uint8), mct=False, resolutions=4)
    return classic(tile, resolutions=4)


def tiles_of(image, compression, tile=TILE):
    """Padded as a scanner does, and not with black, which would bleed."""
    padded = np.pad(image, [(0, -n % tile) for n in image.shape[:2]] + [(0, 0)], "edge")
    return [bytes(encode(each, compression)) for each in cut(padded, (tile, tile))]


def write_page(file, image, compression, missing=(), tiles=None, tile=TILE, **tags):
    tiles = tiles or tiles_of(image, compression, tile)
    file.write(
        (b"" if i in missing else each for i, each in enumerate(tiles)),
        shape=image.shape,
        dtype=image.dtype,
        tile=(tile, tile),
        compression=compression,
        compressionargs={"outcolorspace": "rgb"} if compression == 7 else None,
        **{"photometric": "rgb", "metadata": None} | tags,
    )


def aperio(mpp=MPP):
    return "Aperio Image Library v10.0.50\r\nQ=70|AppMag = 40" + f"|MPP = {mpp}" * bool(
        mpp
    )


def svs(path, compression=33005, steps=(1, 4, 16), mpp=MPP, missing=(), levels=None):
    """With a thumbnail as its second page, and a label and a macro as its last."""
    strips = {"photometric": "rgb", "metadata": None}
    with tifffile.TiffWriter(path) as file:
        for i, image in enumerate(levels or map(level, steps)):
            own = {} if i else {"missing": missing, "iccprofile": ICC}
            write_page(file, image, compression, description=aperio(mpp), **own)
            if not i:
                file.write(level(8), description="Aperio\r\n -> 125x100", **strips)
        file.write(
            LABEL, subfiletype=1, description="Aperio\r\nlabel 240x192", **strips
        )
        file.write(
            LABEL, subfiletype=9, description="Aperio\r\nmacro 240x192", **strips
        )
    return path


def generic(path, compression=7, steps=(1, 2, 8), subifds=False, **tags):
    """Levels are rounded up. Its label is tiled, and marked as a level would be."""
    tags = {"resolution": (1e4 / MPP,) * 2, "resolutionunit": "centimeter"} | tags
    with tifffile.TiffWriter(path, bigtiff=subifds, byteorder="<>"[subifds]) as file:
        own = {"subifds": len(steps) - 1} if subifds else {}
        write_page(file, level(1), compression, iccprofile=ICC, **own, **tags)
        for step in steps[1:]:
            write_page(file, level(step, rounding=np.ceil), compression, subfiletype=1)
        write_page(file, LABEL, compression, subfiletype=1, description="Label")
    return path


def philips(path, steps=(1, 2, 4, 16), missing=()):
    """Each level is padded to whole tiles, so only the XML tells its downsample."""

    def attribute(name, text):
        return f'<Attribute Name="{name}">{text}</Attribute>'

    def array(name, kind, items):
        objects = (f'<DataObject ObjectType="{kind}">{i}</DataObject>' for i in items)
        return attribute(name, f"<Array>{''.join(objects)}</Array>")

    def spacing(mpp):
        return attribute("DICOM_PIXEL_SPACING", f"&quot;{mpp / 1000:.9f}&quot; " * 2)

    scan = attribute("PIM_DP_IMAGE_TYPE", "WSI") + spacing(MPP).replace(" <", "<")
    scan += array(
        "PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE",
        "PixelDataRepresentation",
        [spacing(0.25 * step).replace(" <", "<") for step in steps],
    )
    label = attribute("PIM_DP_IMAGE_TYPE", "LABELIMAGE") + spacing(30)
    images = array("PIM_DP_SCANNED_IMAGES", "DPScannedImage", [label, scan])
    xml = f'<DataObject ObjectType="DPUfsImport">{images}</DataObject>'
    with tifffile.TiffWriter(path) as file:
        for step in steps:
            image = level(step, [-(-n // (step * TILE)) * step * TILE for n in SHAPE])
            own = {"description": xml, "missing": missing}
            own = {"subfiletype": 1} if step > 1 else own
            write_page(file, image, 7, software="Philips DP v1.0", **own)
        file.write(LABEL, description="Macro", photometric="rgb", metadata=None)
    return path


CHANNELS = ("DAPI", "CD3", "CD8", "CD20", "PanCK")


def planes(step):
    """The channels of a fluorescent slide: the scene's, and two more."""
    image = level(step).astype(np.uint16)
    return np.dstack([image * 200, image[..., :2] + 7])


def ome(path, compression="jpeg2000", steps=(1, 2, 4), **about):
    """A page for each channel, with the levels in SubIFDs, after a label."""
    size = {"PhysicalSizeY": MPP, "PhysicalSizeX": MPP}
    about = {"axes": "CYX", "Channel": {"Name": list(CHANNELS)}} | size | about
    with tifffile.TiffWriter(path, bigtiff=True, ome=True) as file:
        file.write(LABEL, photometric="rgb", metadata={"Name": "label image"})
        for step in steps:
            own = {"subifds": len(steps) - 1, "metadata": about}
            file.write(
                planes(step).transpose(2, 0, 1),
                tile=(256, 256),
                photometric="minisblack",
                compression=compression,
                **{"subfiletype": 1} if step > 1 else own,
            )
    return path


def item(**fields):
    import pydicom

    dataset = pydicom.Dataset()
    dataset.update(fields)
    return dataset


def instance(path, image, frames, step=1, jpeg=False, flavor="VOLUME", **fields):
    """One file of a DICOM slide. With `corners`, it is sparse."""
    import pydicom

    corners, tile = fields.pop("corners", None), fields.pop("tile", TILE)
    spacing = item(PixelSpacing=[f"{MPP * step / 1000:.8f}"] * 2)
    defaults = {
        "SOPClassUID": pydicom.uid.VLWholeSlideMicroscopyImageStorage,
        "SOPInstanceUID": pydicom.uid.generate_uid(),
        "SeriesInstanceUID": "2.25.3",
        "ImageType": [
            "DERIVED",
            "PRIMARY",
            flavor,
            "RESAMPLED" if step > 1 else "NONE",
        ],
        "HighBit": 8 * image.itemsize - 1,
        "TotalPixelMatrixRows": image.shape[0],
        "TotalPixelMatrixColumns": image.shape[1],
        "DimensionOrganizationType": "TILED_FULL"
        if corners is None
        else "TILED_SPARSE",
        "OpticalPathSequence": [item(OpticalPathIdentifier="1", ICCProfile=ICC)],
        "SharedFunctionalGroupsSequence": [item(PixelMeasuresSequence=[spacing])],
    }
    if image.shape[2] == 3:
        defaults["PhotometricInterpretation"] = "RGB" if jpeg else "YBR_ICT"
    like = np.empty((tile, tile, image.shape[2]), image.dtype)
    dataset = dicom(frames, like, 50 if jpeg else 91, **defaults | fields)
    if corners is not None:
        place_frames(dataset, corners)
    path.parent.mkdir(exist_ok=True)
    return save(dataset, path)


def dicom_folder(folder, kind="full", missing=(), **fields):
    """Level 0 is "full", "sparse" or "concatenated". Names say nothing of the order."""
    for name, step, jpeg in ("a", 4, False), ("d.dcm", 16, True):
        frames = tiles_of(level(step), 7 if jpeg else 33005)
        instance(folder / name, level(step), frames, step, jpeg, **fields)
    for flavor in "LABEL", "OVERVIEW", "THUMBNAIL":
        frames = tiles_of(LABEL, 7)
        instance(folder / f"{flavor}.dcm", LABEL, frames, 9, True, flavor, **fields)
    (folder / "notes.txt").write_text("This is not DICOM.")

    image = level(1)
    frames = tiles_of(image, 33005)
    corners = np.argwhere(np.ones([-(-n // TILE) for n in SHAPE])) * TILE
    order = np.arange(len(frames))
    if "sparse" in kind:
        order = np.random.default_rng(0).permutation(np.delete(order, list(missing)))
    parts = np.array_split(order, 3 if "concatenated" in kind else 1)
    for number, part in enumerate(parts):
        own = {"corners": corners[part]} if "sparse" in kind else {}
        if len(parts) > 1:
            own["ConcatenationUID"], own["InConcatenationNumber"] = "2.25.9", number + 1
            own["ConcatenationFrameOffsetNumber"] = sum(map(len, parts[:number]))
        some = [frames[i] for i in part]
        instance(folder / f"c{-number % 3}.dcm", image, some, **own, **fields)
    return folder
