"""Writes the fuzzer's seeds: the bytes that choose the options, then a file."""

import sys
from pathlib import Path

import numpy as np
from support import features

OPTION_BYTES = 64  # kOptionBytes in common.h

folder, rng = Path(sys.argv[1]), np.random.default_rng(0)
folder.mkdir(exist_ok=True)
for sample in features.named() + features.mixtures() + features.deep():
    (folder / f"{sample.name}.plain").write_bytes(bytes(OPTION_BYTES) + sample.data)
    (folder / f"{sample.name}.any").write_bytes(rng.bytes(OPTION_BYTES) + sample.data)
