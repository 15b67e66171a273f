"""Compiles Metal source for the host, and runs it in a process of fibers.cpp."""

import functools
import os
import platform
import re
import signal
import struct
import subprocess
import tempfile

from .toolchain import HERE, STAND_IN, KernelFault, cached, clang, saved

# Metal defines a left shift of a negative number, but masks a shift's count,
# where CUDA does not.
_ASAN = (
    "-O1",
    "-fsanitize=address,undefined,float-cast-overflow",
    "-fno-sanitize=shift-base,function,vptr",
    "-fno-sanitize-recover=all",
    "-fsanitize-address-use-after-return=never",
    "-fsanitize-address-outline-instrumentation",
    "-ftrivial-auto-var-init=pattern",
)
FLAGS = {"plain": ("-O0",), "asan": _ASAN, "tsan": ("-O1", "-fsanitize=thread")}
_OPTIONS = {
    "ASAN_OPTIONS": "redzone=2048:quarantine_size_mb=16",
    "TSAN_OPTIONS": "halt_on_error=1",
    "UBSAN_OPTIONS": "print_stacktrace=1",
}

# The attributes that a kernel may ask for, in terms of run_thread's parameters.
_POSITIONS = {
    "thread_position_in_grid": "uint3{group * size + index, 0, 0}",
    "thread_position_in_threadgroup": "uint3{index, 0, 0}",
    "threadgroup_position_in_grid": "uint3{group, 0, 0}",
    "thread_index_in_threadgroup": "index",
    "thread_index_in_simdgroup": "index % 32",
    "simdgroup_index_in_threadgroup": "index / 32",
    "threads_per_simdgroup": "32",
}

_THREADGROUP_VARIABLE = re.compile(
    r"\bthreadgroup\s+(?P<type>[\w:\s]+?(<[^;]*>)?)\s+(?P<name>\w+)\s*"
    r"(?P<extents>(\[[^\]]+\]\s*)*);"
)
_SHARED_REFERENCE = (
    r"using \g<name>_type = \g<type>\g<extents>; auto& \g<name> = *(\g<name>_type*)"
    r"fibers::threadgroup_variable(__COUNTER__, sizeof(\g<name>_type));"
)


def _host_source(kernel):
    """The kernel as C++, with shared threadgroup variables and an entry point."""
    text = clang("-E", "-w", "-x", "c++", saved(kernel.source, "metal"))
    text = re.sub("#pragma clang loop.*", "", text)  # Unrolling is slow to compile.
    header, _, function = text.partition("[[kernel]]")
    function = function.partition("\ntemplate [[host_name")[0]
    function = _THREADGROUP_VARIABLE.sub(_SHARED_REFERENCE, function)
    if re.search(r"\bthreadgroup\b[^;*&]*;", function):
        raise KernelFault("Declare one threadgroup variable in each statement.")
    arguments = [
        f"({kind})buffers[{i}]" if attribute == "buffer" else _POSITIONS[attribute]
        for i, (kind, attribute) in enumerate(kernel.parameters())
    ]
    values = ", ".join(value for _, _, value in kernel.split()[1])
    return f"""{header}{function}
extern "C" void run_thread(void** buffers, uint group, uint size, uint index) {{
  {kernel.name}{values and f"<{values}>"}({", ".join(arguments)});
}}
"""


@functools.cache
def _library(kernel, mode):
    def build(path):
        clang(
            *("-std=c++14", "-w", "-gline-tables-only", "-shared", "-fPIC"),
            *("-fconvergent-functions", "-ffp-contract=off", "-fno-exceptions"),
            *(["-march=native"] if platform.machine() == "x86_64" else []),
            *FLAGS[mode],
            *STAND_IN,
            *(saved(_host_source(kernel), "cpp"), "-o", path),
        )

    return cached(kernel.source, f"{mode}.so", build)


def _program(mode, watched):
    def build(path):
        defines = f"-DASAN={int(mode == 'asan')}", f"-DWATCHED={watched}"
        runtime = path.with_name("fibers.o")
        clang("-std=c++20", "-O2", "-c", *defines, HERE / "fibers.cpp", "-o", runtime)
        clang(*FLAGS[mode], "-rdynamic", runtime, "-ldl", "-o", path)

    return cached(watched, mode, build)


class Worker:
    """A process that serves launches, and is replaced when one of them kills it.

    `watched` names the memory in which TSan looks for races.
    """

    def __init__(self, mode, watched="0"):
        self._mode = mode
        self._program = _program(mode, watched)
        self._process = None

    def run(self, kernel, threads, group_size, inputs, outputs, *, reverse, seconds):
        """Overwrites `outputs`. All buffers are one-dimensional arrays of bytes."""
        library = os.fsencode(_library(kernel, self._mode))
        buffers = [*inputs, *outputs]
        counts = len(inputs), len(outputs), len(library)
        request = [
            struct.pack("7I", threads, group_size, reverse, seconds, *counts),
            library,
            struct.pack(f"{len(buffers)}Q", *map(len, buffers)),
            *buffers,
        ]
        process = self._process or self._start()
        try:
            process.stdin.writelines(request)
            process.stdin.flush()
        except BrokenPipeError:
            pass  # Its report says why.
        if not process.stdout.read(1):
            raise KernelFault(f"{kernel.name}: {self._last_words()}")
        for output in outputs:
            process.stdout.readinto(output)

    def close(self):
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._report.close()
            self._process = None

    def _start(self):
        self._report = tempfile.TemporaryFile("w+")
        self._process = subprocess.Popen(
            self._program,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._report,
            env=os.environ | _OPTIONS,
            pipesize=1 << 20,
        )
        return self._process

    def _last_words(self):
        status = self._process.wait()
        self._report.seek(0)
        report = self._report.read()
        self.close()
        if status == -signal.SIGVTALRM:
            return "ran out of time"
        return report or f"ended with status {status}"
