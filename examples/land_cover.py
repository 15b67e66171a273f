"""Classifies land cover from crops of one 16-bit, many-band JPEG 2000 scene.

    python examples/land_cover.py
    mlx.launch --backend ring --hosts 127.0.0.1 -n 2 python examples/land_cover.py

The scene and its 16 classes are Indian Pines, as the tensorly package ships it:
M. F. Baumgardner, L. L. Biehl and D. A. Landgrebe (2015), "220 Band AVIRIS
Hyperspectral Image Data Set: June 12, 1992 Indian Pine Test Site 3", Purdue
University Research Repository, doi:10.4231/R7RX991C, CC BY 3.0.
"""

import argparse
import time
from typing import Any

import imagecodecs
import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers as optim
import mlx_j2k as j2k
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from tensorly.datasets import load_indian_pines

CLASSES = 16
RADIUS = 3  # a crop is 7x7, and has the class of its middle pixel
BLOCK = 16  # the side of the blocks that are held out

Sample = dict[str, Any]


class Net(nn.Module):
    """Sees the mean spectrum of a crop, and that of its middle."""

    def __init__(self, bands: int, width: int = 64) -> None:
        super().__init__()
        self.mlp = nn.Sequential(
            nn.Linear(2 * bands, width),
            nn.BatchNorm(width),
            nn.ReLU(),
            nn.Linear(width, width),
            nn.BatchNorm(width),
            nn.ReLU(),
            nn.Linear(width, CLASSES),
        )

    def __call__(self, x: mx.array) -> mx.array:
        middle = x[:, RADIUS - 1 : RADIUS + 2, RADIUS - 1 : RADIUS + 2]
        return self.mlp(mx.concatenate([x.mean((1, 2)), middle.mean((1, 2))], axis=1))


def split(shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the training and test pixels. No training crop sees a test pixel."""
    rows, columns = np.indices(shape) // BLOCK
    test = (rows + 2 * columns) % 5 == 0
    crops = sliding_window_view(np.pad(test, RADIUS), (2 * RADIUS + 1,) * 2)
    return ~crops.any(axis=(2, 3)), test


def crops(scene: j2k.Image, labels: np.ndarray, mask: np.ndarray) -> list[Sample]:
    side = 2 * RADIUS + 1
    return [
        {
            "image": scene,
            "options": {"region": (y - RADIUS, x - RADIUS, side, side)},
            "label": labels[y, x] - 1,
        }
        for y, x in np.argwhere(mask & (labels > 0)).tolist()
    ]


def augment(sample: Sample, rng: np.random.Generator) -> Sample:
    sample["options"]["flip"] = rng.random(2) < 0.5
    return sample


def loss_fn(model: Net, x: mx.array, y: mx.array) -> mx.array:
    return nn.losses.cross_entropy(model(x), y, reduction="mean")


def main(args: argparse.Namespace) -> None:
    world = mx.distributed.init()
    data = load_indian_pines()
    bands = slice(args.band_step // 2, None, args.band_step)
    pixels = data.tensor[..., bands].astype(np.uint16, order="C")
    labels = data.ticks[0].astype(np.int32)

    # From here on, the pixels come from this one file. Small tiles suit small crops.
    file = imagecodecs.htj2k_encode(
        pixels, reversible=True, planar=False, tile=(16, 16), resolutions=1
    )
    scene = j2k.open(bytes(file))
    train_mask, test_mask = split(labels.shape)
    mean, std = pixels[train_mask].mean(0), pixels[train_mask].std(0)
    options = {"scale": 1 / std, "offset": -mean / std, "group": world}
    train_set, test_set = (crops(scene, labels, m) for m in (train_mask, test_mask))
    train = j2k.Loader(
        train_set,
        args.batch_size,
        shuffle=True,
        drop_last=True,
        transform=augment,
        seed=args.seed,
        **options,
    )
    test = j2k.Loader(test_set, 256, **options)

    if world.rank() == 0:
        commonest = np.bincount([sample["label"] for sample in test_set]).max()
        print(
            f"Scene {scene.shape}, {len(train_set)} training and {len(test_set)} "
            f"held-out crops (commonest class {commonest / len(test_set):.3f}), "
            f"{world.size()} rank(s)"
        )

    mx.random.seed(args.seed)  # every rank starts from the same weights
    model = Net(scene.shape[2])
    optimizer = optim.Adam(optim.cosine_decay(1e-2, args.epochs * len(train)))
    loss_and_grad = nn.value_and_grad(model, loss_fn)

    for epoch in range(args.epochs):
        start, losses = time.perf_counter(), []
        model.train()
        for batch in train:
            loss, grads = loss_and_grad(model, batch["image"], batch["label"])
            optimizer.update(model, nn.average_gradients(grads, world))
            mx.eval(loss, model.state, optimizer.state)
            losses.append(loss.item())

        model.eval()
        hits = mx.concatenate([model(b["image"]).argmax(1) == b["label"] for b in test])
        counts = mx.array([hits.sum().item(), hits.size])
        right, total = mx.distributed.all_sum(counts, group=world).tolist()
        if world.rank() == 0:
            print(
                f"Epoch {epoch}: loss {np.mean(losses):.3f}, held-out accuracy "
                f"{right / total:.3f}, {time.perf_counter() - start:.1f} s"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--batch-size", type=int, default=44, help="on each rank")
    parser.add_argument("--band-step", type=int, default=8, help="keep every n-th band")
    parser.add_argument("--seed", type=int, default=0)
    main(parser.parse_args())
