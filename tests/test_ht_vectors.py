"""Single HT code-blocks with known coefficients, each in a codestream."""

import json
from pathlib import Path

import mlx_j2k as j2k
import numpy as np
import pytest
from support import features
from support.samples import assert_close
from support.writer import markers
from support.writer.bits import Block
from support.writer.packets import Precinct
from support.writer.spec import CAUSAL, HT, Component

VECTORS = json.loads((Path(__file__).parent / "data/ht_block_vectors.json").read_text())


def codestream(vector, depth, reversible):
    """The block alone. Its irreversible step is 2^(depth - Mb)."""
    spec = features.spec(
        size=(vector["width"], vector["height"]),
        components=(Component(depth, signed=True),),
        levels=0,
        block=(64, 64),
        style=HT | CAUSAL * vector["causal"],
        reversible=reversible,
    )
    qcd = [0x20, vector["Mb"] << 3] if reversible else [0x22, vector["Mb"] << 3, 0]
    header = markers.main_header(spec).rpartition(b"\xff\x5c")[0]
    fields = [(1, bytes.fromhex(vector["cleanup"]))]
    if vector["passes"] > 1:
        fields.append((vector["passes"] - 1, bytes.fromhex(vector["refinement"])))
    block = Block(vector["missing_msbs"], [fields], [])
    packet = b"".join(Precinct(0, 0, (0, 0), [[[block]]]).next_packet())
    tile = markers.tile_part(0, markers.SOD + packet)
    return header + markers.segment(markers.QCD, bytes(qcd)) + tile + markers.EOC


def test_blocks_and_packets(decoder):
    for vector in VECTORS["blocks"] + VECTORS["packet_cases"]:
        image = decoder.decode(bytes.fromhex(vector["codestream"]))
        assert_close(image[..., 0], vector["coefficients"], 0, vector["name"])


def test_irreversible_blocks_keep_their_half_step(decoder):
    for vector in VECTORS["blocks"]:
        if vector["Mb"] < 20:
            data = codestream(vector, vector["Mb"] + 1, reversible=False)
            limit = 1 << vector["Mb"]
            expected = np.clip(vector["coefficients_x2"], -limit, limit - 1)
            assert_close(decoder.decode(data)[..., 0], expected, 0, vector["name"])


@pytest.mark.parametrize("vector", VECTORS["invalid_blocks"], ids=lambda v: v["name"])
def test_invalid_blocks_are_corrupt(make_decoder, vector):
    valid = next(v for v in VECTORS["blocks"] if v["name"] == "worked_example")
    batch = [codestream(v, 9, reversible=True) for v in (valid, vector, valid)]
    result = make_decoder().submit(batch, fill=7).wait()
    assert list(result.errors) == [1]
    assert isinstance(result.errors[1], j2k.CorruptError)
    expected = [valid["coefficients"], np.full((4, 4), 7), valid["coefficients"]]
    assert_close(result.array[..., 0], expected, 0)

    lenient = make_decoder(strict=False).submit(batch).wait()
    assert not lenient.errors and list(lenient.warnings) == [1]
