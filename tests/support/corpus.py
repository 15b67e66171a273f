"""Other people's files, listed by manifests that hold the expected results."""

import hashlib
import json
import os
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

_BESIDE = Path(__file__).resolve().parents[3] / "shared" / "corpus"
ROOT = Path(os.environ.get("MLX_J2K_CORPUS", _BESIDE))
MANIFESTS = ("conformance/cases.json", "conformance/jp2_cases.json", "field/cases.json")
# Apart from those, since its deep files would take a whole batch off the GPU.
REPORTS = "reports/cases.json"


@dataclass(frozen=True)
class Case:
    folder: Path
    entry: dict

    @property
    def path(self):
        return self.folder / self.entry["file"]

    @property
    def name(self):
        return "-".join([self.path.name, *self.entry.get("options", {}).values()])

    @property
    def expect(self):
        """One of "image", "truncated" and "error"."""
        return self.entry.get("expect", "image")

    @property
    def options(self):
        """For `decode`. Each may also be given per image."""
        if "components" in self.entry:
            return {"reduce": self.entry["reduce"], "color": "raw"}
        return {"reduce": 0, "color": "auto"} | self.entry.get("options", {})


def cases(*manifests):
    """The cases of those manifests that exist; by default, of all MANIFESTS."""
    paths = [ROOT / manifest for manifest in manifests or MANIFESTS]
    return [
        Case(path.parent, entry)
        for path in paths
        if path.exists()
        for entry in json.loads(path.read_text())
    ]


def batch_options(batch):
    """The options of several cases, per image."""
    return {key: [case.options[key] for case in batch] for key in ("reduce", "color")}


def _sha256(array, dtype):
    cast = array.astype(np.dtype(dtype).newbyteorder("<"))
    assert np.array_equal(cast, array), f"values outside {dtype}"
    return hashlib.sha256(cast.tobytes()).hexdigest()


def check_components(case, components):
    """Holds `decode_components`' result to a conformance case's class-1 limits."""
    for limits in case.entry["components"]:
        got = np.asarray(components[limits["index"]]).astype(np.int64)
        where = f"{case.name}, component {limits['index']}"
        assert list(got.shape) == limits["shape"], f"{where}: {got.shape}"
        if "sha256" in limits:
            assert _sha256(got, "int32") == limits["sha256"], f"{where}: not exact"
            continue
        error = got - np.load(case.folder / limits["reference"])[f"c{limits['index']}"]
        peak, mse = np.abs(error).max(), (error * error).mean()
        assert peak <= limits["peak"], f"{where}: peak error {peak}"
        assert mse <= limits["mse"], f"{where}: mean squared error {mse}"


def _native_components(case, image):
    """Undoes the replication of a raw codestream's sub-sampled components."""
    siz = case.path.read_bytes()[8:]
    x1, y1, x0, y0 = struct.unpack_from(">4I", siz)
    sampling = np.frombuffer(siz, "u1", 3 * image.shape[2], 34).reshape(-1, 3)
    steps = sampling[:, 1:].astype(int) << case.entry["reduce"]

    def positions(start, end, step, finest):
        native = np.arange(-(-start // step), -(-end // step))
        return -(-native * step // finest) + (-start // finest)

    finest_x, finest_y = steps.min(axis=0)
    return [
        image[positions(y0, y1, y, finest_y)][:, positions(x0, x1, x, finest_x), c]
        for c, (x, y) in enumerate(steps)
    ]


def check_image(case, image):
    """Holds an image decoded with `case.options` to any case, in any dtype."""
    image, entry = np.asarray(image), case.entry
    if "components" in entry:
        return check_components(case, _native_components(case, image))
    assert list(image.shape) == entry["shape"], f"{case.name}: {image.shape}"
    if "sha256" in entry:
        assert _sha256(image, entry["dtype"]) == entry["sha256"], case.name
    elif case.expect == "image":
        saved = np.load(case.folder / entry["reference"])
        if "image" in saved:
            expected = saved["image"]
        else:
            expected = np.dstack([saved[f"c{c}"] for c in range(image.shape[2])])
        y, x, h, w = entry.get("window", (0, 0, *image.shape[:2]))
        peak = np.abs(image[y : y + h, x : x + w].astype(np.int64) - expected).max()
        assert peak <= entry["peak"], f"{case.name}: peak error {peak}"
