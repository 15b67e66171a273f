"""Turns the tissue of each slide into DINOv2 features, and draws them.

    python examples/slide_features.py
    python examples/slide_features.py cohort/*.svs --mpp 0.5 --output features

For each slide it saves NAME.npz, which holds a row of `features` for each of its
`corners`, and the picture NAME.png. Run it again to resume after an interruption.
With no slide, it makes one from scikit-image's immunohistochemistry picture.
On Linux with no GPU, MLX takes seconds to run the model on each patch.

The model is from M. Oquab and others (2023), "DINOv2: Learning Robust Visual
Features without Supervision", under the Apache 2.0 licence. It is downloaded once.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import mlx.core as mx
import mlx.nn as nn
import mlx_j2k as j2k
import numpy as np
import PIL.Image
from huggingface_hub import snapshot_download
from tqdm import tqdm

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
SCALE, OFFSET = 1 / (255 * STD), -MEAN / STD
SAVE_SECONDS = 60

# The checkpoint's names for weights, and ours.
RENAMED = {
    "embeddings.patch_embeddings.projection": "embed",
    "embeddings.position_embeddings": "positions",
    "embeddings.": "",
    "encoder.layer": "layers",
    "attention.attention.": "",
    "attention.output.dense": "mix",
    "mlp.": "",
    ".lambda1": "",
}


class Layer(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int, eps: float) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)
        self.query, self.key, self.value, self.mix = (
            nn.Linear(width, width) for _ in range(4)
        )
        self.fc1, self.fc2 = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.layer_scale1, self.layer_scale2 = mx.ones(width), mx.ones(width)

    def __call__(self, x: mx.array) -> mx.array:
        normed = self.norm1(x)
        q, k, v = (
            mx.unflatten(project(normed), -1, (self.heads, -1)).swapaxes(1, 2)
            for project in (self.query, self.key, self.value)
        )
        seen = mx.fast.scaled_dot_product_attention(q, k, v, scale=q.shape[-1] ** -0.5)
        x = x + self.layer_scale1 * self.mix(seen.swapaxes(1, 2).flatten(2))
        return x + self.layer_scale2 * self.fc2(nn.gelu(self.fc1(self.norm2(x))))


class DINOv2(nn.Module):
    """A vision transformer, for square images. It returns the class token."""

    def __init__(self, config: dict) -> None:
        super().__init__()
        width, eps = config["hidden_size"], config["layer_norm_eps"]
        heads, hidden = config["num_attention_heads"], width * config["mlp_ratio"]
        self.side = config["image_size"] // config["patch_size"]  # in tokens
        self.embed = nn.Conv2d(3, width, config["patch_size"], config["patch_size"])
        self.cls_token = mx.zeros((1, 1, width))
        self.positions = mx.zeros((1, 1 + self.side**2, width))
        self.layers = [
            Layer(width, heads, hidden, eps) for _ in range(config["num_hidden_layers"])
        ]
        self.layernorm = nn.LayerNorm(width, eps)

    def __call__(self, images: mx.array) -> mx.array:
        x = self.embed(images)
        # The positions were learned for another size. Upsample rounds its output's
        # size down, so the scale is a hair over the true one.
        resize = nn.Upsample(x.shape[1] / self.side + 1e-9, "cubic")
        x += resize(self.positions[:, 1:].reshape(1, self.side, self.side, -1))
        first = mx.repeat(self.cls_token + self.positions[:, :1], len(x), axis=0)
        x = mx.concatenate([first, x.flatten(1, 2)], axis=1)
        for layer in self.layers:
            x = layer(x)
        return self.layernorm(x[:, 0])


def load_model(name: str) -> DINOv2:
    """`name` is that of a model on Hugging Face, or a folder with its two files."""
    files = ["config.json", "model.safetensors"]
    folder = Path(name)
    if not folder.is_dir():
        folder = Path(snapshot_download(name, allow_patterns=files))
    weights = {}
    for key, value in mx.load(str(folder / files[1])).items():
        for theirs, ours in RENAMED.items():
            key = key.replace(theirs, ours)
        weights[key] = value
    del weights["mask_token"]  # which only training uses
    weights["embed.weight"] = weights["embed.weight"].transpose(0, 2, 3, 1)
    model = DINOv2(json.loads((folder / files[0]).read_text()))
    return model.load_weights(list(weights.items()))


def tissue(thumbnail: np.ndarray) -> np.ndarray:
    """What is stained, or is darker than glass but not as black as a margin."""
    grey = thumbnail.min(axis=2)
    # The commonest light shade, but for the pure white where tiles are missing.
    glass = 160 + np.bincount(grey.ravel(), minlength=256)[160:255].argmax()
    return (np.ptp(thumbnail, axis=2) > 12) | ((grey > 60) & (grey < glass - 10))


def features_of(
    slide: j2k.Slide,
    corners: np.ndarray,
    model: DINOv2,
    path: Path,
    args: argparse.Namespace,
) -> np.ndarray:
    """Carries on from the features in `path`, and saves there as it goes."""
    job = {"corners": corners, "size": args.size, "mpp": args.mpp, "model": args.model}
    rows = [np.empty((0, model.cls_token.shape[-1]), np.float32)]
    if path.exists():
        with np.load(path) as saved:
            if not all(np.array_equal(saved[key], job[key]) for key in job):
                raise ValueError(f"{path} is of other patches. Give another --output.")
            rows = [saved["features"]]

    def save() -> None:
        draft = path.with_suffix(".draft.npz")  # so that a kill spoils nothing
        np.savez(draft, features=np.concatenate(rows), **job)
        draft.replace(path)

    loader = j2k.Loader(
        j2k.Patches([slide], [corners], args.size, mpp=args.mpp),
        args.batch_size,
        channels=[0, 1, 2],
        scale=SCALE,
        offset=OFFSET,
        fill=255 * SCALE + OFFSET,  # white, where the scanner left out a tile
    )
    done, saved_at = len(rows[0]), time.monotonic()
    loader.set_epoch(0, start=done)
    try:
        with tqdm(
            desc=path.stem, total=len(corners), initial=done, unit="patch"
        ) as bar:
            for batch in loader:
                rows.append(np.array(model(batch["image"])))
                bar.update(len(rows[-1]))
                if time.monotonic() > saved_at + SAVE_SECONDS:
                    save()
                    saved_at = time.monotonic()
    finally:
        save()
    return np.concatenate(rows)


def draw(thumbnail: np.ndarray, boxes: np.ndarray, features: np.ndarray) -> np.ndarray:
    """The thumbnail, beside a copy in which like patches have like colours.

    Red, green and blue are the features' first three principal components.
    """
    painted = thumbnail.copy()
    if len(features):
        centred = features - features.mean(axis=0)
        components = centred @ np.linalg.eigh(centred.T @ centred)[1][:, :-4:-1]
        colors = np.clip(128 + 64 * components / (components.std(0) + 1e-6), 0, 255)
        for (top, left, bottom, right), color in zip(boxes, colors, strict=True):
            under = thumbnail[top:bottom, left:right]
            painted[top:bottom, left:right] = 0.4 * under + 0.6 * color
    return np.hstack([thumbnail, painted])


def process(path: Path, model: DINOv2, args: argparse.Namespace) -> None:
    slide = j2k.Slide(path, mpp=args.slide_mpp)
    if slide.image.shape[2] not in (3, 4) or slide.image.dtype != mx.uint8:
        raise ValueError(f"Expected 8-bit RGB, got {slide.image}.")
    thumbnail = np.array(slide.thumbnail(args.thumbnail))[..., :3]
    corners = slide.corners(args.size, mpp=args.mpp, mask=tissue(thumbnail))
    output = args.output / f"{name_of(path)}.npz"
    features = features_of(slide, corners, model, output, args)

    side = np.round(args.size * args.mpp / np.array(slide.mpp))
    shrink = np.divide(thumbnail.shape[:2], slide.image.shape[:2])
    boxes = np.hstack([corners * shrink, (corners + side) * shrink]).round().astype(int)
    picture = PIL.Image.fromarray(draw(thumbnail, boxes, features))
    picture.save(output.with_suffix(".png"))
    print(f"{output}: {len(features)} patches")


def name_of(path: Path) -> str:
    """A DICOM slide's folder is often named by a UID, whose dots start no suffix."""
    return path.resolve().name if path.is_dir() else path.stem


def make_slide(path: Path, side: int) -> None:
    """An oval of mirrored copies of one picture, on glass, at 0.5 µm a pixel."""
    import skimage.data
    import tifffile

    stain = skimage.data.immunohistochemistry()
    stain = np.pad(stain, ((0, side), (0, side), (0, 0)), "symmetric")[:side, :side]
    y, x = np.ogrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    pixels = np.where(np.hypot(y / 0.8, x / 0.95)[..., None] < 1, stain, np.uint8(243))
    tifffile.imwrite(
        path,
        pixels,
        tile=(256, 256),
        compression="jpeg2000",
        compressionargs={"level": 50},
        resolution=(20000, 20000),
        resolutionunit="centimeter",
    )


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("slides", nargs="*", type=Path, help="TIFF or SVS files, or DICOM folders")
    add("--output", type=Path, default=Path("features"), help="a folder")
    add("--mpp", type=float, default=0.5, help="microns per pixel of the patches")
    add("--size", type=int, default=224, help="a patch's side: a multiple of 14")
    add("--slide-mpp", type=float, help="that of the slides, if they do not say")
    add("--model", default="facebook/dinov2-small", help="or -base, or a folder")
    add("--batch-size", type=int, default=32 if mx.default_device() == mx.gpu else 1)
    add("--thumbnail", type=int, default=1024, help="the thumbnail's side")
    add("--side", type=int, default=2240, help="of the slide that is made")
    args = parser.parse_args(argv)
    if len(set(map(name_of, args.slides))) < len(args.slides):
        parser.error("Two slides have the same name, and so the same output.")

    args.output.mkdir(parents=True, exist_ok=True)
    if not args.slides:
        args.slides = [args.output / "made.tif"]
        make_slide(args.slides[0], args.side)
    model, failures = load_model(args.model), 0
    for path in args.slides:
        try:
            process(path, model, args)
        except (j2k.DecodeError, ValueError) as error:
            print(f"Skipped {path}: {error}", file=sys.stderr)
            failures += 1
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
