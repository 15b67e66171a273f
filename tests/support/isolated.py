"""Runs a test's function in a process of its own, to measure or interrupt it."""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path


def start(function, *arguments):
    """The child prints the function's result as JSON."""
    name = function.__name__
    code = f"import json; from {function.__module__} import {name}\n"
    code += f"print(json.dumps({name}(*{arguments!r})), flush=True)"
    path = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    return subprocess.Popen(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", code],
        env=os.environ | {"PYTHONPATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(child, timeout=120):
    """The child's result. It must exit in time, cleanly and in silence."""
    try:
        out, errors = child.communicate(timeout=timeout)
    finally:
        child.kill()
    assert (child.returncode, errors) == (0, "")
    return json.loads(out.splitlines()[-1])


def run(function, *arguments, timeout=120):
    return finish(start(function, *arguments), timeout)


def peak_mib():
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    # Linux would count the parent's peak in ru_maxrss.
    return (
        int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    )
