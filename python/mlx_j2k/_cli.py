"""The `mlx-j2k` command."""

import argparse
import io
import json
import logging
import math
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from . import __version__
from ._container import J2K_SIGNATURES, OtherCompressionError
from ._decoder import Decoder
from ._doctor import report
from ._errors import BackendUnavailableError, DecodeError, ReadError
from ._extras import needs
from ._image import Image
from .dicom import Frames
from .tiff import Tiles

FORMATS = (".npy", ".png", ".tif", ".tiff")
SUFFIXES = {
    **dict.fromkeys(".j2c .j2k .jhc .jp2 .jpc .jpf .jph .jpx".split(), "j2k"),
    **dict.fromkeys(".svs .tif .tiff".split(), "tiff"),
    ".dcm": "dicom",
}
SIGNATURES = [
    (0, J2K_SIGNATURES, "j2k"),
    (128, (b"DICM",), "dicom"),  # before TIFF, which its preamble may also be
    (0, (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"), "tiff"),
]
CHECK_IMAGES, CHECK_SAMPLES = 256, 2**27  # in one batch


def main(argv: Sequence[str] | None = None) -> int:
    args = parser().parse_args(argv)
    for library in ("pydicom", "tifffile"):  # we report their errors ourselves
        logging.getLogger(library).setLevel(logging.CRITICAL)
    try:
        return int(args.run(args))
    except BrokenPipeError:  # as in `| head`; spare the flush at exit too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 130
    except (ValueError, OSError, ImportError, BackendUnavailableError) as error:
        complain(error)
        return 1


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="mlx-j2k",
        description="Reads JPEG 2000 and HTJ2K, alone or inside DICOM, TIFF and SVS.",
    )
    top.add_argument("--version", action="version", version=__version__)
    commands = top.add_subparsers(required=True)
    session = argparse.ArgumentParser(add_help=False)
    add = session.add_argument
    add("--backend", choices=["auto", "cpu", "metal", "cuda"], default="auto")
    add("--max-samples", type=int, default=2**30, metavar="N", help="in one image")

    def command(run: Any, *parents: argparse.ArgumentParser) -> Any:
        sub = commands.add_parser(
            run.__name__, help=run.__doc__, description=run.__doc__, parents=parents
        )
        sub.set_defaults(run=run)
        return sub.add_argument

    add = command(info)
    add("files", nargs="+", type=Path)
    add("--json", action="store_true", help="print a JSON list, an object a file")

    add = command(decode, session)
    add("file", type=Path)
    add("output", type=Path, help=f"its suffix picks the format: {' '.join(FORMATS)}")
    add("--region", nargs=4, type=int, metavar=("Y", "X", "H", "W"), help="a crop")
    add("--reduce", type=int, default=0, metavar="N", help="halve the size N times")
    add("--frame", type=int, metavar="N", help="only this DICOM frame or TIFF tile")
    add("--level", type=int, default=0, metavar="N", help="a TIFF's pyramid level")
    add("--force", action="store_true", help="overwrite the output if it exists")

    add = command(check, session)
    add("paths", nargs="+", type=Path, help="files, or folders to search")

    command(doctor)
    return top


def info(args: argparse.Namespace) -> int:
    """Describe files from their headers."""
    records = []
    for path in args.files:
        try:
            records.append({"file": str(path), **describe(path)})
        except DecodeError as error:
            records.append({"file": str(path), "error": str(error)})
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


def check(args: argparse.Namespace) -> int:
    """Decode every image in full, and list the bad ones."""
    with needs("cli"):
        from tqdm import tqdm  # type: ignore[import-untyped, unused-ignore]

    files = dict(found for path in args.paths for found in search(path))
    if not files:
        raise ValueError("Found no JPEG 2000, DICOM or TIFF file.")
    bad: set[Path] = set()
    skipped = samples = decoded = 0
    batch: list[tuple[Path, Image]] = []

    def fail(path: Path, error: Exception) -> None:
        bad.add(path)
        # An index into a batch that the user never sees would only mislead.
        cause = re.sub(r"^\[\w+\] (?:Image \d+ \((.*?)\)(?=: ))?", r"\1", str(error))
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
        Decoder(backend=args.backend, max_samples=args.max_samples) as decoder,
        tqdm(total=len(files), unit="file", leave=False, miniters=0) as bar,
    ):
        for done, (path, named) in enumerate(files.items()):
            for image in every_image(path):
                if isinstance(image, OtherCompressionError) and not named:
                    skipped += 1
                elif isinstance(image, DecodeError):
                    fail(path, image)
                else:
                    batch.append((path, image))
                    samples += math.prod(image.shape)
                    if len(batch) == CHECK_IMAGES or samples >= CHECK_SAMPLES:
                        flush(done)
        flush(len(files))

    summary = f"{len(bad)} bad of {len(files) - skipped} files"
    if skipped:
        summary += f"; skipped {skipped} with another compression"
    print(summary, file=sys.stderr)
    return bool(bad)


def doctor(args: argparse.Namespace) -> int:
    """Test and time each back end, for a bug report."""
    return not report()


def printable(text: str) -> str:
    """`text` with escapes for all that a terminal would obey or could not show."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def complain(error: object) -> None:
    print(f"mlx-j2k: {printable(str(error))}", file=sys.stderr)


def kind(path: Path) -> str | None:
    """The file's format: by content first, as DICOM files often have no suffix."""
    head = b""
    if path.is_file() and os.access(path, os.R_OK):
        with open(path, "rb") as file:
            head = file.read(132)
    for offset, signatures, name in SIGNATURES:
        if head.startswith(signatures, offset):
            return name
    return SUFFIXES.get(path.suffix.lower())


def contents(path: Path, level: int = 0) -> Sequence[Image]:
    name = kind(path)
    if name == "tiff":
        return Tiles(path, level)
    if level:
        raise ValueError(f"Only a TIFF has levels; for {path}, give --reduce.")
    return Frames(path) if name == "dicom" else [Image._in_container(path)]


def whole(images: Sequence[Image]) -> Image | Sequence[Image]:
    """The one image that a file holds, or else its frames."""
    if isinstance(images, Tiles) or (isinstance(images, Frames) and images._is_slide):
        return images.image
    return images[0] if len(images) == 1 else images


def describe(path: Path) -> dict[str, Any]:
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


def search(path: Path) -> Iterator[tuple[Path, bool]]:
    """The files to check at `path`, and whether the user named each."""
    if not path.is_dir():
        yield path, True
        return

    def refuse(error: OSError) -> NoReturn:
        raise ReadError(f"Cannot list {error.filename}: {error.strerror}.")

    seen = {path.resolve()}
    for folder, folders, names in os.walk(path, onerror=refuse, followlinks=True):
        for name in sorted(
            folders
        ):  # data sets link to their parts, at times in a loop
            folders.remove(name)
            if (real := Path(folder, name).resolve()) not in seen:
                seen.add(real)
                folders.append(name)
        for name in sorted(names):
            # macOS leaves "._" files of metadata beside the real ones.
            if not name.startswith("._") and kind(Path(folder, name)):
                yield Path(folder, name), False


def every_image(path: Path) -> Iterator[Image | DecodeError]:
    """Each frame, or each tile of each level, or what is wrong with its header."""
    level, levels = 0, 1
    while level < levels:
        try:
            images = contents(path, level)
        except DecodeError as error:
            # Scanners may store a slide's smaller levels as JPEG.
            if not (level and isinstance(error, OtherCompressionError)):
                yield error
            images = []
        level, levels = (
            level + 1,
            len(images._pyramid) if isinstance(images, Tiles) else levels,
        )
        for index in range(len(images)):
            try:
                image = images[index]
                _ = image.shape
            except DecodeError as error:
                yield error
            else:
                yield image
