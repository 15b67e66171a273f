"""Trains a small network to map the ground, on 12-band crops of Sentinel-2 products.

    python examples/scene_crops.py [S2A_MSIL2A_....zip ...]

The labels are each product's own map of classes, such as water, vegetation and cloud.
The last fifth of the rows is held out. With no product given, it writes a made-up one.
"""

import argparse
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import imagecodecs
import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers as optim
import mlx_j2k as j2k
import numpy as np
from tqdm import tqdm

CLASSES = 12  # of which 0 is no data
FILES = {10: "B02 B03 B04 B08", 20: "B05 B06 B07 B8A B11 B12 SCL", 60: "B01 B09"}


def make_product(path: Path, side: int, rng: np.random.Generator) -> Path:
    """Fields of 240 m, each with its class's spectrum, in all the XML that we need."""
    fields = rng.choice([4, 5, 6, 8, 9], (side // 24, side // 24))
    fields[:2, :3] = 0
    files = sizes = ""
    with zipfile.ZipFile(path, "w") as archive:
        for metres, bands in FILES.items():
            classes = fields.repeat(240 // metres, 0).repeat(240 // metres, 1)
            sizes += f'<Size resolution="{metres}"><NROWS>{len(classes)}</NROWS>'
            sizes += f"<NCOLS>{len(classes)}</NCOLS></Size>"
            for band in bands.split():
                mean = rng.uniform(1000, 3000, CLASSES)[classes]
                pixels = (rng.normal(mean, 400).clip(1) * (classes > 0)).astype("u2")
                pixels = classes.astype("u1") if band == "SCL" else pixels
                name = f"GRANULE/0/IMG_DATA/T33TUN_{band}_{metres}m"
                archive.writestr(f"{name}.jp2", imagecodecs.jpeg2k_encode(pixels, 0))
                files += f"<IMAGE_FILE>{name}</IMAGE_FILE>"
        unit = "<BOA_QUANTIFICATION_VALUE>10000</BOA_QUANTIFICATION_VALUE>"
        archive.writestr("MTD_MSIL2A.xml", f"<Product>{files}{unit}</Product>")
        archive.writestr(
            "GRANULE/0/MTD_TL.xml",
            f"<Tile><HORIZONTAL_CS_CODE>EPSG:32633</HORIZONTAL_CS_CODE>{sizes}"
            '<Geoposition resolution="10"><ULX>399960</ULX><ULY>5300040</ULY>'
            "<XDIM>10</XDIM><YDIM>-10</YDIM></Geoposition></Tile>",
        )
    return path


def crops(
    paths: list[Path], count: int, side: int, held_out: bool, rng: np.random.Generator
) -> list[dict[str, Any]]:
    """`count` random crops of each product, with their labels."""
    samples = []
    for product in map(j2k.sentinel2.Product, paths):
        image, mask = product.image(), product.image(["SCL"])
        height, width, _ = mask.shape
        top, bottom = (height * 4 // 5, height) if held_out else (0, height * 4 // 5)
        corners = rng.integers((top, 0), (bottom - side, width - side), (count, 2))
        for y, x in corners.tolist():
            options = {"region": (y, x, side, side), **product.reflectance()}
            samples.append({"image": image, "mask": mask, "options": options})
    return samples


def loss_fn(model: nn.Module, image: mx.array, mask: mx.array) -> mx.array:
    losses = nn.losses.cross_entropy(model(image), mask[..., 0])
    return (losses * (mask[..., 0] > 0)).mean()


def main(args: argparse.Namespace, folder: Path) -> None:
    rng = np.random.default_rng(args.seed)
    paths = args.products or [make_product(folder / "made-up.zip", 480, rng)]
    count = -(-args.steps * args.batch_size // len(paths))
    train_set = crops(paths, count, args.crop, False, rng)
    train = j2k.Loader(train_set, args.batch_size, shuffle=True, masks=("mask",))

    mx.random.seed(args.seed)
    model = nn.Sequential(
        nn.BatchNorm(12),
        nn.Conv2d(12, args.width, 3, padding=1),
        nn.ReLU(),
        nn.Linear(args.width, CLASSES),
    )
    optimizer = optim.Adam(optim.cosine_decay(3e-2, len(train)))
    loss_and_grad = nn.value_and_grad(model, loss_fn)
    for batch in (bar := tqdm(train, desc="Training")):  # images are (N, H, W, 12)
        loss, grads = loss_and_grad(model, batch["image"], batch["mask"])
        optimizer.update(model, grads)
        mx.eval(loss, model.state, optimizer.state)
        bar.set_postfix(loss=f"{loss.item():.3f}", refresh=False)

    model.eval()
    right, seen = 0, np.zeros(CLASSES, int)
    test_set = crops(paths, 32, args.crop, True, rng)
    for batch in j2k.Loader(test_set, args.batch_size, masks=("mask",)):
        labels = batch["mask"][..., 0]
        predicted = model(batch["image"]).argmax(3)
        right += ((predicted == labels) & (labels > 0)).sum().item()
        seen += np.bincount(np.ravel(labels), minlength=CLASSES)
    total = max(seen[1:].sum(), 1)
    print(
        f"Held-out accuracy {right / total:.3f} "
        f"(the commonest class has {seen[1:].max() / total:.3f})"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("products", nargs="*", type=Path, help="L2A zips or folders")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--crop", type=int, default=64, help="the side of a crop")
    parser.add_argument("--width", type=int, default=16, help="the network's channels")
    parser.add_argument("--seed", type=int, default=0)
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args(), Path(folder))
