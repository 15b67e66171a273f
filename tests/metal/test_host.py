"""The host runner computes what Metal would, and finds each fault planted here."""

import mlx.core as mx
import numpy as np
import pytest

from .host import Host
from .toolchain import KernelFault

HEADER = """
namespace j2k {
template <int N>
struct Totals {
  uint of[N];
};

template <int N>
void running_sums(
    device const uint* in, device uint* out, threadgroup Totals<N>& totals, uint id) {
  const uint lane = id % 32, simd = id / 32 % N, count = 1000;
  uint sum = id < count ? in[id] : 0;
  for (uint distance = 1; distance < 32; distance *= 2) {
    uint left = simd_shuffle_up(sum, ushort(distance));
    sum += lane >= distance ? left : 0;
  }
  if (lane == 31) totals.of[simd] = sum;
  threadgroup_barrier(mem_flags::mem_threadgroup);
  for (uint i = 0; i < simd; ++i) sum += totals.of[i];
  if (id < count) out[id] = sum;
}
}
"""
BODY = """
threadgroup j2k::Totals<GROUP / 32> totals[1];
j2k::running_sums<GROUP / 32>(in, out, totals[0], thread_position_in_grid.x);
"""
BARRIER = "threadgroup_barrier(mem_flags::mem_threadgroup);"
VALUES = np.random.default_rng(0).integers(0, 1000, 1000, np.uint32)
SUMS = np.concatenate([VALUES[i : i + 128].cumsum() for i in range(0, 1000, 128)])


def run(body=BODY, header=HEADER, inputs=(VALUES,), **arguments):
    names = ["in", *(f"in{i}" for i in range(1, len(inputs)))]
    kernel = mx.fast.metal_kernel("sums", names, ["out"], body, header)
    defaults = dict(
        inputs=[mx.array(x) for x in inputs],
        template=[("GROUP", 128)],
        grid=(1024, 1, 1),
        threadgroup=(128, 1, 1),
        output_shapes=[(1000,)],
        output_dtypes=[mx.uint32],
    )
    return np.array(kernel(**defaults | arguments)[0])


def planted(old, new):
    assert HEADER.count(old) == 1
    return HEADER.replace(old, new)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("mode", ["plain", "asan", "tsan"])
def test_a_sound_kernel_is_right(mode, reverse):
    with Host(mode, reverse=reverse):
        np.testing.assert_array_equal(run(), SUMS)


def test_lane_operations():
    body = """
    uint id = thread_position_in_grid.x, x = in[id];
    out[id] = simd_shuffle(x, ushort(31 - id % 32));
    out[64 + id] = simd_shuffle_up(x, 3);
    out[128 + id] = simd_shuffle_down(x, 3);
    out[192 + id] = simd_any(id == 40);
    """
    with Host():
        out = run(body, "", grid=(64, 1, 1), threadgroup=(64, 1, 1))
    x = VALUES[:64].reshape(2, 32)
    expected = [
        x[:, ::-1],
        np.hstack([x[:, :3], x[:, :-3]]),
        np.hstack([x[:, 3:], x[:, -3:]]),
        np.repeat([[0], [1]], 32, axis=1),
    ]
    np.testing.assert_array_equal(out[:256], np.ravel(expected))


def test_unwritten_output_holds_junk_or_the_init_value():
    with Host():
        assert set(run("", "")) == {0xCDCDCDCD}
        assert set(run("", "", init_value=7)) == {7}


def test_verbose_prints_the_source(capfd):
    with Host() as host:
        run(verbose=True)
    assert host.launched[0].source in capfd.readouterr().out


@pytest.mark.parametrize(
    ("old", "new", "report"),
    [
        ("if (id < count) out", "out", "heap-buffer-overflow"),
        ("id < count ? in[id] : 0", "in[id]", "heap-buffer-overflow"),
        ("totals.of[simd] =", "(&totals.of[0])[simd + 1] =", "use-after-poison"),
        ("? in[id]", "? in[id] << (lane + 1)", "shift exponent 32"),
        ("? in[id]", "? int(in[id]) * 100000000", "signed integer overflow"),
        ("? in[id]", "? int(in[id] * 1e9f)", "outside the range"),
        ("? in[id]", "? *(device const ulong*)(in + id / 2)", "misaligned"),
        ("  uint sum", "  if (id >= count) return;\n  uint sum", "lanes .* diverge"),
        ("? left", "? simd_shuffle(sum, 0)", "lanes .* diverge"),
        ("ushort(distance)", "ushort(lane)", "lanes .* diverge"),
        ("_up(sum, ushort(distance)", "(sum, ushort(32)", "lane that does not exist"),
        (BARRIER, f"if (simd) {BARRIER}", "diverge at a barrier"),
        (BARRIER, "while (*(device volatile const uint*)in) {}", "out of time"),
    ],
)
def test_asan_run_stops_at(old, new, report):
    with Host("asan", seconds=1):
        with pytest.raises(KernelFault, match=report):
            run(header=planted(old, new))
        np.testing.assert_array_equal(run(), SUMS)


def test_a_missing_barrier_shows_in_reverse_order():
    with Host(reverse=True):
        assert (run(header=planted(BARRIER, "")) != SUMS).any()


def test_unwritten_threadgroup_memory_is_junk():
    with Host():
        assert (run(header=planted("of[simd] =", "of[simd] +=")) != SUMS).any()


@pytest.mark.parametrize(
    ("memory", "between", "races"),
    [
        ("shared", "simd_any(true)", True),
        ("shared", "simdgroup_barrier(mem_flags::mem_device)", True),
        ("shared", "simdgroup_barrier(mem_flags::mem_threadgroup)", False),
        ("out", "threadgroup_barrier(mem_flags::mem_threadgroup)", True),
        ("out", "simdgroup_barrier(mem_flags::mem_device)", False),
    ],
)
def test_tsan_wants_a_barrier_for_the_right_memory(memory, between, races):
    body = f"""
    threadgroup uint shared[128];
    uint id = thread_position_in_grid.x;
    {memory}[id] = in[id];
    {between};
    out[128 + id] = {memory}[id ^ 1];
    """
    with Host("tsan"):
        if races:
            with pytest.raises(KernelFault, match="data race"):
                run(body, "", grid=(128, 1, 1))
        else:
            out = run(body, "", grid=(128, 1, 1))
            np.testing.assert_array_equal(out[128:256], VALUES[np.arange(128) ^ 1])


@pytest.mark.parametrize(
    ("arguments", "report"),
    [
        (dict(body="threadgroup uint a[8000]; threadgroup uint b[193];"), "32 KB"),
        (dict(threadgroup=(512, 1, 1)), "256 threads"),
        (dict(inputs=[VALUES] * 31), "31 buffers"),
        (dict(grid=(1000, 1, 1)), "whole threadgroups"),
        (dict(threadgroup=(16, 1, 1)), "whole SIMD groups"),
        (dict(grid=(128, 8, 1)), "one-dimensional"),
        (dict(inputs=[VALUES[:7]]), "8 elements"),
        (dict(body="double x = 0;"), "double"),
    ],
)
def test_limits(arguments, report):
    with Host(), pytest.raises(KernelFault, match=report):
        run(**arguments)
