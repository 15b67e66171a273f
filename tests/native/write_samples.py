"""Writes the generated streams to a new folder, for the programs beside this."""

import sys
from pathlib import Path

from support import features

folder = Path(sys.argv[1])
streams = {sample.name: sample.data for sample in features.everything()}
folder.mkdir(parents=True)
for name, data in streams.items():
    (folder / name).write_bytes(data)
