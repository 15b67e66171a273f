"""`to_dlpack`, with NumPy anywhere, and with PyTorch and CuPy on CUDA."""

import gc

import mlx.core as mx
import mlx_j2k as j2k
import numpy as np
import pytest
from support import encoders
from support.gpu import GPU

IMAGE = encoders.pixels(np.random.default_rng(0), (33, 41, 3))
FILE = bytes(encoders.ht(IMAGE))
on_cuda = pytest.mark.skipif(GPU != "cuda", reason="It needs a CUDA GPU.")


def test_it_outlasts_changes_to_the_array():
    with mx.stream(mx.cpu):
        array = j2k.decode(FILE)
        lent = j2k.to_dlpack(array)
        array[:] = 0
        mx.eval(array)
    del array
    assert np.array_equal(np.from_dlpack(lent, device="cpu"), IMAGE)


def test_only_arrays_are_taken():
    with pytest.raises(TypeError, match="mx.array"):
        j2k.to_dlpack(IMAGE)


@on_cuda
@pytest.mark.parametrize("backend_name", ["cuda", "cpu"])
@pytest.mark.parametrize("name", ["uint8", "int16", "float16", "bfloat16", "float32"])
def test_pytorch_gets_a_cuda_tensor(backend_name, name):
    torch = pytest.importorskip("torch")
    array = j2k.Decoder(backend_name).decode([FILE] * 2, dtype=getattr(mx, name))
    tensor = torch.from_dlpack(j2k.to_dlpack(array))
    assert tensor.is_cuda and tensor.dtype == getattr(torch, name)
    array.tolist()  # which moves it to other memory
    del array
    gc.collect()
    mx.clear_cache()
    j2k.decode([FILE] * 2, scale=0.0, dtype=getattr(mx, name))
    assert np.array_equal(tensor.float().cpu(), [IMAGE] * 2)


@on_cuda
def test_cupy_gets_any_view():
    cupy = pytest.importorskip("cupy")
    array = j2k.decode(FILE)
    for view in (
        lambda x: x,
        lambda x: x[1:],
        lambda x: x[::-2, 3:, 1],
        lambda x: x[:0],
        lambda x: x[2, 3, 1],
        lambda x: x > 99,
    ):
        got = cupy.from_dlpack(j2k.to_dlpack(view(array)))
        assert isinstance(got, cupy.ndarray) and got.dtype == view(IMAGE).dtype
        assert np.array_equal(got.get(), view(IMAGE))


@on_cuda
def test_memory_is_not_reused_while_the_consumers_stream_needs_it():
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        sums = []
        for value in range(8):
            tensor = torch.from_dlpack(j2k.to_dlpack(mx.full(1 << 20, value)))
            torch.cuda._sleep(20_000_000)  # the host gets far ahead
            sums.append(tensor.sum())
            del tensor
        assert [int(total) >> 20 for total in sums] == list(range(8))
