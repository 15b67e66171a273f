"""Workers of multiprocessing's fork server, which Python 3.14 uses on Linux."""

import subprocess
import sys

import mlx.core as mx
import pytest
from support.containers import picture
from support.encoders import classic

IMAGE = picture((20, 28, 3))
SCRIPT = """
import multiprocessing
import mlx_j2k as j2k

def total(path):
    try:
        return j2k.decode(path).sum().item()
    except RuntimeError as error:
        return error

{at_import}

if __name__ == "__main__":
    total("a.j2k")
    # Older Pythons' servers leave the main script to their workers.
    multiprocessing.set_forkserver_preload(["__main__", "script"])
    with multiprocessing.get_context({method!r}).Pool(1) as pool:
        print(pool.apply_async(total, ["a.j2k"]).get(60))
"""


@pytest.fixture
def in_worker(tmp_path):
    """Gives what a pool's worker makes of a file that its parent has decoded."""

    def run(method, at_import=""):
        (tmp_path / "a.j2k").write_bytes(classic(IMAGE))
        script = SCRIPT.format(method=method, at_import=at_import)
        (tmp_path / "script.py").write_text(script)
        command = [sys.executable, "script.py"]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    return run


def test_a_worker_decodes_unless_the_server_has_started_cuda(in_worker):
    expected = "Start it with spawn" if mx.cuda.is_available() else f"{IMAGE.sum()}\n"
    assert expected in in_worker("forkserver")


def test_a_worker_is_refused_if_the_server_has_decoded(in_worker):
    assert "spawn" in in_worker("forkserver", at_import="total('a.j2k')")


def test_a_plain_fork_is_refused_even_with_no_session():
    code = """
import os, mlx_j2k
if not os.fork():
    mlx_j2k.decode(b"")
os.wait()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "MLX hangs in a forked process" in done.stderr
