"""Times mlx_j2k beside its peers, checks the pixels, and prints Markdown tables."""

import argparse
import json
import platform
import re
import sys
from importlib.metadata import distributions, version
from pathlib import Path

import imagecodecs
import mlx.core as mx

from . import corpus, options, peers, speed
from .report import print_part, processor
from .session import Session
from .timer import Timer
from .workloads import CORES, MAIN, OTHER, WrongPixels

CACHE_LIMIT = 4 << 30
SECTIONS = {
    section.__name__: section
    for section in [
        speed.workloads,
        speed.stages,
        speed.streams,
        corpus.corpus,
        corpus.sentinel2,
        speed.batches,
        speed.sustained,
        speed.routing,
        speed.memory,
        speed.startup,
        options.crop,
        options.band,
        options.fused,
    ]
}


def parse(argv: list[str] | None) -> argparse.Namespace:
    gpus = [name for name in ("metal", "cuda") if getattr(mx, name).is_available()]
    rivals = [*peers.CUDA, *peers.HOST, "glymur"]
    parser = argparse.ArgumentParser(
        "python -m bench",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="sections:\n"
        + "\n".join(
            f"  {k:11}{v.__doc__.splitlines()[0]}" for k, v in SECTIONS.items()
        ),
    )
    add = parser.add_argument
    add(
        "sections",
        nargs="*",
        default=["workloads", "stages"],
        help="or `all` (default: workloads stages)",
    )
    add("--backends", nargs="+", choices=[*gpus, "cpu"], default=[*gpus, "cpu"])
    add(
        "--workloads",
        nargs="+",
        default=[""],
        metavar="PART",
        help=f"those with PART in their name, of: {', '.join(MAIN | OTHER)}",
    )
    add(
        "--threads",
        nargs="+",
        type=positive,
        default=sorted({1, CORES}),
        help="default: 1 and all cores; most sections take only the largest",
    )
    add(
        "--peers",
        nargs="*",
        choices=rivals,
        default=rivals,
        help="with no name, none runs",
    )
    add(
        "--full",
        action="store_true",
        help="whole batches on one thread too, not an eighth",
    )
    add("--limit", type=positive, help="at most this many images in a batch")
    add(
        "--rounds",
        type=positive,
        default=3,
        help="the fewest rounds of a timing (default: 3)",
    )
    add("--seconds", type=float, default=0.1, help="its least duration (default: 0.1)")
    add("--json", type=Path, help="also write the figures there")
    args = parser.parse_args(argv)
    if args.sections == ["all"]:
        args.sections = list(SECTIONS)
    for name in set(args.sections) - set(SECTIONS):
        parser.error(f"expected `all` or sections of {', '.join(SECTIONS)}, got {name}")
    for part in args.workloads:
        if not any(part in name for name in MAIN | OTHER):
            parser.error(f"no workload has {part} in its name")
    return args


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def machine(session: Session) -> dict[str, str]:
    facts = {"CPU": f"{processor()}, {CORES} cores"}
    if session.gpus:
        facts["GPU"] = str(mx.device_info(mx.gpu)["device_name"])
    software = [
        f"{platform.system()} {platform.machine()}",
        f"Python {platform.python_version()}",
        f"MLX {version('mlx')}",
        imagecodecs.jpeg2k_version(),
        imagecodecs.htj2k_version(),
    ]
    if "cuda" in session.backends:
        names = {d.name for d in distributions()}
        software += [
            f"{n} {version(n)}"
            for n in sorted(names)
            if re.search("nvjpeg2k|nvimgcodec", n)
        ]
    timer = session.timer
    return facts | {
        "Software": ", ".join(software),
        "Method": "from `bytes` to an evaluated array, with the pixels checked; the "
        f"median of at least {timer.rounds} rounds and {timer.seconds} s after a "
        f"warm-up; `mx.set_cache_limit({CACHE_LIMIT >> 30} << 30)`",
    }


def main(argv: list[str] | None = None) -> int:
    args = parse(argv)
    timer = Timer(args.rounds, args.seconds)
    session = Session(
        args.backends,
        args.threads,
        args.peers,
        args.workloads,
        args.limit,
        args.full,
        timer,
    )
    mx.set_cache_limit(CACHE_LIMIT)
    report = {"machine": machine(session), "sections": {}, "failures": {}}
    for fact, text in report["machine"].items():
        print(f"- {fact}: {text}", flush=True)
    for name in args.sections:
        rows = report["sections"][name] = []
        try:
            print_part(SECTIONS[name], name, session, rows=rows)
        except WrongPixels as error:
            report["failures"][name] = str(error)
            print(f"\n**Wrong pixels: {error}.**", flush=True)
        if args.json:
            args.json.write_text(json.dumps(report, indent=1) + "\n")
    return int(bool(report["failures"]))


if __name__ == "__main__":
    sys.exit(main())
