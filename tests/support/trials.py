"""Writes the tiny files on which a GPU is checked at its first use.

PYTHONPATH=tests python -m support.trials > python/mlx_j2k/_gpu/trials.json
"""

import base64
import json

from .features import RGB, YCC_420, spec
from .samples import Written, picture
from .writer.spec import CAUSAL, HT, Component


def specs():
    """By name. The check lets a file round otherwise only if it is named lossy."""
    for coder, style in ("classic", 0), ("HT", HT):
        for wavelet, reversible in ("lossless", True), ("lossy", False):
            name = f"{coder} {wavelet}"
            base = dict(style=style, reversible=reversible, size=(12, 6))
            yield f"{name} RGB", base | dict(components=RGB, mct=True)
            yield f"{name} 16 bits", base | dict(components=(Component(16),))
            yield f"{name} 7 levels", base | dict(levels=7, size=(10, 9))
            wide = dict(levels=0, size=(36, 3), block=(64, 4))
            yield f"{name} no levels", base | wide
        small = dict(style=style, size=(8, 6), levels=1)
        yield f"{coder} lossy YCbCr", small | dict(components=YCC_420)
        yield f"{coder} empty block", small | dict(levels=0, block=(4, 8))
        partial = dict(truncate=True, layers=4, block=(4, 4), size=(16, 8))
        yield f"{coder} truncated", small | partial
        yield f"{coder} region of interest", small | dict(roi=7, style=style | CAUSAL)
    yield "classic styles", dict(style=63, size=(8, 6), components=(Component(12),))
    yield "classic wide block", dict(block=(128, 4), size=(70, 2), levels=0)
    yield "lossless column", dict(size=(1, 9))
    yield "lossy column", dict(size=(1, 9), reversible=False)


def partly_grey(rng, shape, low, high):
    """With no levels, its first code-block is empty."""
    samples = picture(rng, shape, low, high)
    samples[:, :4] = (low + high + 1) // 2
    return samples


def files():
    return {
        name: Written(
            name, spec(**settings), None, partly_grey if "empty" in name else picture
        ).data
        for name, settings in specs()
    }


if __name__ == "__main__":
    texts = {name: base64.b64encode(data).decode() for name, data in files().items()}
    print(json.dumps(texts, indent=1))
