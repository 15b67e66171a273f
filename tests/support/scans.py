"""DICOM series, and the attributes that give their values a meaning."""

import imagecodecs
import numpy as np

from .containers import dicom, save
from .encoders import classic

AXIAL = (1, 0, 0, 0, 1, 0)


def _jpeg_2000(frame, bits):
    return classic(frame, bitspersample=bits)


def _unsigned(frame, bits):
    return (frame[..., 0] & (1 << bits) - 1).astype(np.uint16)


ENCODERS = {
    "JPEGLosslessSV1": lambda frame, bits: imagecodecs.jpeg8_encode(
        _unsigned(frame, bits), lossless=True, predictor=1, bitspersample=bits
    ),
    "JPEGLSLossless": lambda frame, bits: imagecodecs.jpegls_encode(
        _unsigned(frame, bits)
    ),
}
OTHER_SYNTAXES = [
    *ENCODERS,
    "RLELossless",
    "ImplicitVRLittleEndian",
    "ExplicitVRLittleEndian",
    "DeflatedExplicitVRLittleEndian",
]


def item(**attributes):
    import pydicom

    dataset = pydicom.Dataset()
    dataset.update(attributes)
    return dataset


def lut(entries, first, bits, vr="OW"):
    """An item of a Modality or VOI LUT Sequence."""
    table = item()
    descriptor = [len(entries) % 2**16, first, bits]
    table.add_new("LUTDescriptor", "SS" if first < 0 else "US", descriptor)
    entries = np.asarray(entries).astype("<u2")
    table.add_new("LUTData", vr, entries.tobytes() if vr == "OW" else entries.tolist())
    return table


def scan(stored, bits=None, syntax="JPEG2000Lossless", **attributes):
    """A data set of the frames in `stored`, which is (N, H, W, 1)."""
    import pydicom

    bits = bits or 8 * stored.itemsize
    frames = [ENCODERS.get(syntax, _jpeg_2000)(frame, bits) for frame in stored]
    dataset = dicom(frames, stored[0], BitsStored=bits, HighBit=bits - 1, **attributes)
    dataset.file_meta.TransferSyntaxUID = uid = getattr(pydicom.uid, syntax)
    if not uid.is_compressed:
        dataset.add_new("PixelData", "OW", stored.tobytes())
    elif syntax == "RLELossless":
        dataset.compress(uid, stored.squeeze(), encoding_plugin="pydicom")
    return dataset


def decimals(values, digits=6):
    return [f"{value:.{digits}f}" for value in values]


def ct_slice(stored, position, orientation=AXIAL, uid="2.25.4", **attributes):
    import pydicom

    defaults = dict(
        SOPClassUID=pydicom.uid.CTImageStorage,
        SOPInstanceUID=pydicom.uid.generate_uid(),
        SeriesInstanceUID=uid,
        Modality="CT",
        ImagePositionPatient=decimals(position),
        ImageOrientationPatient=decimals(orientation),
        PixelSpacing=[0.7, 0.8],
        SliceThickness=5,
    )
    return scan(stored[None], **defaults | attributes)


def ct_folder(folder, hounsfield, positions=None, **attributes):
    """Returns the paths in the order of `hounsfield`, whose values must be even.

    Their names and Instance Numbers mislead, and the rescale differs by slice.
    """
    folder.mkdir(exist_ok=True)
    count, paths = len(hounsfield), []
    if positions is None:
        positions = [(-180, -200, -100 + 1.25 * k) for k in range(count)]
    for k, name in enumerate(np.random.default_rng(0).permutation(count)):
        slope, intercept = ((1, -1024), (2, -2000))[k % 2]
        own = dict(RescaleSlope=slope, RescaleIntercept=intercept, bits=12)
        own |= dict(
            InstanceNumber=count - k, WindowCenter=[40, -600], WindowWidth=[400, 1500]
        )
        stored = ((hounsfield[k] - intercept) // slope).astype(np.uint16)
        dataset = ct_slice(stored, positions[k], **own | attributes)
        paths.append(save(dataset, folder / f"IM{name}"))
    return paths
