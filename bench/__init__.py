"""Times mlx_j2k beside its peers. Run `python -m bench --help`."""

import os

# Read when CUDA starts. With the default of 8, nvJPEG2000's streams share queues.
os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
