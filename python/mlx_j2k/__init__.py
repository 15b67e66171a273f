"""Batch JPEG 2000 and HTJ2K decoding for MLX, on the GPU or SIMD cores."""

from . import _mlx_check as _mlx_check  # before anything imports MLX
from . import archive, dicom, sentinel2, tiff
from ._decoder import Decoder
from ._default import decode, decode_components, prepare, submit
from ._devices import DeviceInfo, device_info
from ._dlpack import to_dlpack
from ._errors import (
    BackendUnavailableError,
    CorruptError,
    DecodeError,
    LimitError,
    ReadError,
    TruncatedError,
    UnsupportedError,
)
from ._image import Image, Source, open
from ._kernel_options import KernelOptions
from ._loader.loader import Loader
from ._prepared import Prepared
from ._read.file import File
from ._result import Group, Pending, Result
from ._slides.patches import Patches
from ._slides.slide import Slide
from ._stack import from_array, stack

__version__ = "0.2.0"

__all__ = [
    "BackendUnavailableError",
    "CorruptError",
    "DecodeError",
    "Decoder",
    "DeviceInfo",
    "Group",
    "File",
    "Image",
    "KernelOptions",
    "LimitError",
    "Loader",
    "Patches",
    "Pending",
    "Prepared",
    "ReadError",
    "Result",
    "Slide",
    "Source",
    "TruncatedError",
    "UnsupportedError",
    "archive",
    "decode",
    "decode_components",
    "device_info",
    "dicom",
    "from_array",
    "open",
    "prepare",
    "sentinel2",
    "stack",
    "submit",
    "tiff",
    "to_dlpack",
]
