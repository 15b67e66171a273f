"""Two real ranks of `mx.distributed` on this machine."""

import socket
import subprocess
import sys
import sysconfig
from contextlib import ExitStack
from pathlib import Path

import pytest


def _free_ports():
    """The first of two consecutive ones."""
    for _ in range(100):
        with ExitStack() as stack:
            first, second = (stack.enter_context(socket.socket()) for _ in range(2))
            first.bind(("127.0.0.1", 0))
            port = first.getsockname()[1]
            try:
                second.bind(("127.0.0.1", port + 1))
            except (OSError, OverflowError):
                continue
            return port
    raise OSError("No two consecutive ports are free.")


def launch(script, *arguments):
    """Returns what the ranks print: the launcher exits with 0 even if they fail."""
    launcher = Path(sysconfig.get_path("scripts"), "mlx.launch")
    if not launcher.exists():
        pytest.skip("mlx.launch is not installed.")
    ring = ["--backend", "ring", "--hosts", "127.0.0.1", "-n", 2, "-p", _free_ports()]
    command = [launcher, *ring, "--", sys.executable, script]
    done = subprocess.run(
        [str(word) for word in (*command, *arguments)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    return done.stdout + done.stderr
