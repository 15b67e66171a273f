"""Decodes photographs of different sizes and codings as one batch.

    python examples/contact_sheet.py

The photographs come with scikit-image, whose `skimage.data` credits each.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import imagecodecs
import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import skimage
from PIL import Image, ImageDraw

PHOTOS = [
    "astronaut.png",
    "ihc.png",
    "chelsea.png",
    "hubble_deep_field.jpg",
    "retina.jpg",
    "coffee.png",
    "rocket.jpg",
    "motorcycle_left.png",
]
CODINGS = {
    "classic, lossless": partial(imagecodecs.jpeg2k_encode, reversible=True),
    "classic, lossy": partial(imagecodecs.jpeg2k_encode, level=40, reversible=False),
    "HT, lossless": partial(imagecodecs.htj2k_encode, reversible=True),
    "HT, lossy": partial(imagecodecs.htj2k_encode, level=0.02, reversible=False),
}
COLUMNS, CAPTION = 4, 36


def middle_square(file: bytes) -> tuple[int, int, int, int]:
    height, width, _ = j2k.open(file).shape
    side = min(height, width)
    return (height - side) // 2, (width - side) // 2, side, side


def main(args: argparse.Namespace) -> None:
    files, captions = [], []
    for name, (coding, encode) in zip(PHOTOS, 2 * [*CODINGS.items()], strict=True):
        photo = Image.open(Path(skimage.__file__).parent / "data" / name)
        files.append(bytes(encode(np.asarray(photo.convert("RGB")))))
        size = f"{photo.width} x {photo.height}, {len(files[-1]) / 1000:.0f} kB"
        captions.append(f"{Path(name).stem}: {coding}\n{size}")

    regions = [middle_square(file) for file in files]
    start = time.perf_counter()
    batch = j2k.decode(files, region=regions, size=(args.side,) * 2, reduce="auto")
    mx.eval(batch)
    elapsed = time.perf_counter() - start
    print(f"Decoded {batch.shape} on {j2k.device_info().backend} in {elapsed:.3f} s")

    pitch = args.side + CAPTION
    sheet = Image.new("RGB", (COLUMNS * args.side, len(files) // COLUMNS * pitch))
    for i, (pixels, caption) in enumerate(
        zip(np.asarray(batch), captions, strict=True)
    ):
        x, y = i % COLUMNS * args.side, i // COLUMNS * pitch
        sheet.paste(Image.fromarray(pixels), (x, y))
        ImageDraw.Draw(sheet).text((x + 6, y + args.side + 3), caption, font_size=12)
    sheet.save(args.output)
    print(f"Saved {args.output}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", default="contact-sheet.png")
    parser.add_argument("--side", type=int, default=256, help="of each picture")
    main(parser.parse_args())
