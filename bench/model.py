"""Models the cycles that a core takes for each sample, with no need to have the core.

Clang builds the decoder for NEON and for AVX2. qemu runs a small batch of each
workload, and logs every instruction. llvm-mca then times evenly spaced stretches of
that trace. It knows nothing of caches, of branch prediction, or of a load's wait for
an earlier store, so the figures are for comparing with each other.
"""

import argparse
import re
import subprocess
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from . import workloads
from .report import table
from .session import Row

ROOT = Path(__file__).parent.parent
STRETCHES, STRETCH = 60, 1500
# llvm-mca only guesses at calls, strings and atomics. They are left out.
UNTIMED = re.compile(r"(callq?|retq?|blr?|rep|lock)\b|ldapr|swp|cas|ldadd|svc|syscall")
# Enough of each workload to fill the lanes. A whole frame would take minutes.
BATCHES = {
    "tiles-classic": (16, workloads.MAIN["tiles-classic"][1]),
    "scans-classic": (2, workloads.MAIN["scans-classic"][1]),
    "frames-classic": (1, partial(workloads.frame, ht=False, shape=(512, 1024))),
    "tiles-ht": (8, workloads.MAIN["tiles-ht"][1]),
    "scans-ht": (2, workloads.MAIN["scans-ht"][1]),
    "frames-ht": (1, partial(workloads.frame, ht=True, shape=(512, 1024))),
}


@dataclass(frozen=True)
class Target:
    machine: str
    qemu: str  # its processor
    flags: str
    cores: tuple[str, ...]
    features: tuple[str, ...] = ()  # for the cores that lack them


# LLVM gives every Apple core the three vector pipes of the A7. Neoverse V2 has four,
# as the M series has.
TARGETS = {
    "neon": Target(
        "aarch64",
        "max,sve=off,sme=off",
        "-mcpu=apple-m1 -fsigned-char",
        ("apple-m1", "neoverse-v2"),
        ("-mattr=+sha3",),
    ),
    "avx2": Target("x86_64", "max", "", ("znver3",)),
}


def run(*command: object, text: str | None = None) -> str:
    return subprocess.check_output(list(map(str, command)), input=text, text=True)


class Program:
    """model.cpp, built for one SIMD level."""

    def __init__(self, level: str, llvm: str) -> None:
        self.target, self.llvm = TARGETS[level], llvm
        self.triple = f"{self.target.machine}-linux-gnu"
        folder, clang = ROOT / "build/model" / level, f"clang++{llvm}"
        flags = f"--target={self.triple} {self.target.flags}"
        settings = {
            "CMAKE_SYSTEM_NAME": "Linux",
            "CMAKE_SYSTEM_PROCESSOR": self.target.machine,
            "CMAKE_CXX_COMPILER": clang,
            "CMAKE_CXX_FLAGS": flags,
            "J2K_PYTHON": "OFF",
            "J2K_ONLY_LEVEL": level,
        }
        defines = [f"-D{name}={value}" for name, value in settings.items()]
        run("cmake", "-S", ROOT, "-B", folder, "-GNinja", *defines)
        run("cmake", "--build", folder)
        self.path = folder / "model"
        inputs = [ROOT / "bench/model.cpp", folder / "libj2k.a", "-I", ROOT / "csrc"]
        run(clang, *flags.split(), "-std=c++20", "-static", *inputs, "-o", self.path)

        # By address, the function and the text of each instruction.
        self.code: dict[int, tuple[str, str]] = {}
        listing = run(f"llvm-objdump{llvm}", "-dC", "--no-show-raw-insn", self.path)
        for line in listing.splitlines():
            if heading := re.fullmatch(r"([0-9a-f]+) <(.*)>:", line):
                function = re.sub(r"\(anonymous namespace\)::|\w+::", "", heading[2])
                if function == "modelled":
                    self.start = int(heading[1], 16)
            elif found := re.match(r" *([0-9a-f]+):\s+(.*)", line):
                text = re.sub(r"0x\w+ <.*>", "0", re.split(r"\s(?:#|//) ", found[2])[0])
                if not UNTIMED.match(text):
                    self.code[int(found[1], 16)] = function, text

    def trace(self, files: list[bytes]) -> tuple[bytes, list[list[int]]]:
        """The pixels, and the addresses in each block of code that ran, in order."""
        with TemporaryDirectory() as folder:
            paths = [Path(folder, str(i)) for i in range(len(files))]
            for path, file in zip(paths, files, strict=True):
                path.write_bytes(file)
            log = Path(folder, "log")
            qemu = [f"qemu-{self.target.machine}", "-cpu", self.target.qemu, "-D", log]
            pixels = subprocess.check_output(
                [*qemu, "-d", "in_asm,exec,nochain", self.path, *paths]
            )
            blocks, ran, translated = {}, [], []
            with log.open() as lines:
                for line in lines:
                    if line.startswith("0x"):
                        translated.append(int(line.split(":")[0], 16))
                    elif line.startswith("Trace"):
                        key = line.split(" ", 3)[2]
                        if translated:
                            blocks[key] = [a for a in translated if a in self.code]
                            translated = []
                        block = blocks[key]
                        if block and (ran or block[0] == self.start):
                            ran.append(block)
        return pixels, ran

    def cycles(self, stretches: list[list[int]], core: str) -> list[int]:
        lines = []
        for stretch in stretches:
            texts = (self.code[address][1] for address in stretch)
            lines += ["# LLVM-MCA-BEGIN", *texts, "# LLVM-MCA-END"]
        options = f"-mtriple={self.triple} -mcpu={core} -iterations=1 -all-views=0"
        report = run(
            f"llvm-mca{self.llvm}",
            *options.split(),
            "-summary-view",
            *self.target.features,
            text="\n".join(lines) + "\n",
        )
        return [int(n) for n in re.findall(r"Total Cycles: +(\d+)", report)]


def stretches_of(ran: list[list[int]]) -> Iterator[list[int]]:
    ends = np.cumsum([len(block) for block in ran])
    for place in np.linspace(0, ends[-1] - 2 * STRETCH, STRETCHES):
        first, last = np.searchsorted(ends, [place, place + STRETCH])
        yield [address for block in ran[first : last + 1] for address in block]


def model(program: Program, workload: workloads.Workload) -> dict[str, Counter]:
    """For each measure, how much of it each function takes for a sample."""
    pixels, ran = program.trace(workload.files)
    like = workload.expected[0]
    workload.check(np.frombuffer(pixels, like.dtype).reshape(-1, *like.shape))
    measures = {"instructions": Counter()}
    for block in ran:
        function = program.code[block[0]][0]
        measures["instructions"][function] += len(block) / workload.samples
    stretches = list(stretches_of(ran))
    weight = measures["instructions"].total() / STRETCHES
    for core in program.target.cores:
        shares = measures[f"{core} cycles"] = Counter()
        timed = program.cycles(stretches, core)
        for stretch, cycles in zip(stretches, timed, strict=True):
            for address in stretch:
                shares[program.code[address][0]] += weight * cycles / len(stretch) ** 2
    return measures


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.model", description=__doc__)
    add = parser.add_argument
    add("--levels", nargs="+", choices=TARGETS, default=list(TARGETS))
    add("--workloads", nargs="+", choices=BATCHES, default=list(BATCHES))
    add("--functions", type=int, default=0, help="also list so many of the busiest")
    add("--llvm", default="-19", help="the suffix of LLVM's programs (default: -19)")
    args = parser.parse_args()
    programs = {level: Program(level, args.llvm) for level in args.levels}
    rows: list[Row] = []
    for name in args.workloads:
        workload = workloads.encoded(name, *BATCHES[name])
        rows.append({"modelled, for each sample": name})
        for level, program in programs.items():
            measures = model(program, workload)
            rows[-1] |= {f"{level} {k}": v.total() for k, v in measures.items()}
            for function, _ in measures["instructions"].most_common(args.functions):
                figures = (f"{m[function]:6.2f}" for m in measures.values())
                print(name, level, *figures, function[:70], flush=True)
    print(table(rows))


if __name__ == "__main__":
    main()
