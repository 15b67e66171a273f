"""Trains a small 3-D network to find nodules, on crops of CT series with masks.

    python examples/ct_crops.py

It first writes two made-up scans as folders of DICOM files: one to train on, and
one to be scored on. Each is a lung with round nodules, and with vessels that look
just like them in any one slice.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import imagecodecs
import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers as optim
import mlx_j2k as j2k
import numpy as np
import pydicom
from tqdm import tqdm

SLICES, SIDE = 32, 96  # of a scan
DEPTH = 8  # slices in a crop
LUNG_WINDOW = {"scale": 1 / 500, "offset": 1.0, "clip": (-1, 1)}  # -1000 to 0 HU


class Net(nn.Module):
    """Gives each voxel the log odds that it is part of a nodule."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv3d(1, width, (5, 3, 3), padding=(2, 1, 1)),
            nn.ReLU(),
            nn.Conv3d(width, width, (5, 1, 1), padding=(2, 0, 0)),
            nn.ReLU(),
            nn.Linear(width, 1),
        )

    def __call__(self, x: mx.array) -> mx.array:
        return self.layers(x)


def make_scan(folder: Path, rng: np.random.Generator) -> np.ndarray:
    """Writes a file for each slice, and returns the labels as (D, H, W)."""
    z, y, x = np.ogrid[:SLICES, :SIDE, :SIDE]
    nodules, vessels = np.zeros((2, SLICES, SIDE, SIDE), bool)
    for cz, cy, cx in rng.integers((SLICES, SIDE, SIDE), size=(120, 3)):
        nodules |= (2.5 * (z - cz)) ** 2 + (y - cy) ** 2 + (x - cx) ** 2 < 16
    for cy, cx in rng.integers(SIDE, size=(15, 2)):
        vessels |= (y - cy) ** 2 + (x - cx) ** 2 < 16
    noise = rng.normal(0, 30, vessels.shape)
    hounsfield = np.where(nodules | vessels, 40, -850) + noise

    folder.mkdir()
    for k, stored in enumerate((hounsfield + 1024).clip(0).astype(np.uint16)):
        file = pydicom.Dataset()
        file.set_pixel_data(stored, "MONOCHROME2", 16)
        frame = imagecodecs.htj2k_encode(stored, reversible=True)
        file.PixelData = pydicom.encaps.encapsulate([bytes(frame)])
        file.file_meta.TransferSyntaxUID = pydicom.uid.HTJ2KLossless
        file.SOPClassUID = pydicom.uid.CTImageStorage
        file.ImagePositionPatient, file.PixelSpacing = [0, 0, 2.5 * k], [1, 1]
        file.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        file.RescaleSlope, file.RescaleIntercept = 1, -1024
        file.save_as(folder / f"{k}.dcm", enforce_file_format=True)
    return (nodules & ~vessels).astype(np.uint8)


def slabs(folder: Path, labels: np.ndarray, step: int) -> list[dict[str, Any]]:
    """A sample for every `step`-th run of slices."""
    series = j2k.dicom.Series(folder, values="modality")
    masks = [j2k.from_array(each) for each in labels]
    return [
        {"image": series[z : z + DEPTH], "mask": masks[z : z + DEPTH]}
        for z in range(0, len(series) - DEPTH + 1, step)
    ]


def dice(predicted: mx.array, mask: mx.array) -> mx.array:
    """The overlap of two masks, from 0 to 1."""
    return 2 * (predicted * mask).sum() / (predicted.sum() + mask.sum() + 1)


def loss_fn(model: Net, image: mx.array, mask: mx.array) -> mx.array:
    return 1 - dice(mx.sigmoid(model(image)), mask)


def main(args: argparse.Namespace, root: Path) -> None:
    rng = np.random.default_rng(args.seed)
    train_set = slabs(root / "train", make_scan(root / "train", rng), 1)
    test_set = slabs(root / "test", make_scan(root / "test", rng), DEPTH)

    def augment(
        indices: np.ndarray, shapes: np.ndarray, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        corners = rng.integers(shapes - args.crop + 1)
        region = np.hstack([corners, np.full_like(corners, args.crop)])
        return {"region": region, "flip": rng.random((len(indices), 2)) < 0.5}

    options: dict[str, Any] = {"masks": ("mask",), **LUNG_WINDOW}
    train = j2k.Loader(
        train_set,
        args.batch_size,
        shuffle=True,
        seed=args.seed,
        batch_transform=augment,
        **options,
    )

    mx.random.seed(args.seed)
    model = Net(args.width)
    steps = args.epochs * len(train)
    optimizer = optim.Adam(optim.cosine_decay(3e-2, steps))
    loss_and_grad = nn.value_and_grad(model, loss_fn)

    with tqdm(total=steps, desc="Training") as bar:
        for _ in range(args.epochs):
            for batch in train:  # each array is (N, D, H, W, 1)
                loss, grads = loss_and_grad(model, batch["image"], batch["mask"])
                optimizer.update(model, grads)
                mx.eval(loss, model.state, optimizer.state)
                bar.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
                bar.update()

    (test,) = j2k.Loader(test_set, len(test_set), **options)
    image, mask = test["image"], test["mask"]
    print(
        f"Dice on the other scan: {dice(model(image) > 0, mask).item():.3f} "
        f"(a plain threshold gives {dice(image > 0, mask).item():.3f})"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--batch-size", type=int, default=5)
    parser.add_argument("--crop", type=int, default=32, help="the side of a crop")
    parser.add_argument("--width", type=int, default=8, help="the network's channels")
    parser.add_argument("--seed", type=int, default=0)
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args(), Path(folder))
