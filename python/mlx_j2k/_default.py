"""The module's functions, which share one session."""

import threading
from typing import Unpack

import mlx.core as mx

from ._decoder import Decoder
from ._devices import StreamLike
from ._fork import refuse_fork
from ._image import Source
from ._options import Options, takes_options
from ._prepared import BatchLike, Prepared
from ._result import Pending

_lock = threading.Lock()
_sessions: dict[str, Decoder] = {}


def default_decoder() -> Decoder:
    """The session for MLX's default device, which may change."""
    refuse_fork()
    key = repr(mx.default_device())
    with _lock:
        if key not in _sessions:
            _sessions[key] = Decoder()
        return _sessions[key]


@takes_options
def decode(batch: BatchLike, **options: Unpack[Options]) -> mx.array:
    """Decodes a batch to one array: `(N, H, W, C)`, or `(H, W, C)` for a source.

    A source is a path, a byte buffer, a binary file or an `Image`.

    Raises:
        DecodeError: Of the first failed image's kind.
        ValueError: If the images' shapes differ.
    """
    return default_decoder().decode(batch, **options)


def decode_components(
    source: Source,
    *,
    reduce: int = 0,
    layers: int | None = None,
    stream: StreamLike | None = None,
) -> list[mx.array]:
    """The codestream's components after its MCT, each in its own size and type."""
    return default_decoder().decode_components(
        source, reduce=reduce, layers=layers, stream=stream
    )


@takes_options
def prepare(batch: BatchLike, **options: Unpack[Options]) -> Prepared:
    """Reads, parses and plans a batch, in any thread, to be decoded later."""
    return default_decoder().prepare(batch, **options)


@takes_options
def submit(batch: BatchLike, **options: Unpack[Options]) -> Pending:
    """Starts decoding a batch, which may be ragged or have bad images."""
    return default_decoder().submit(batch, **options)
