"""What bench.py and bench_gpu.py share: the program, a way to time a process, and the full-size stand-ins."""

import os
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RELEASE = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "release"
PROGRAM = os.environ.get("ENGINE_BUILD") or RELEASE / "engine-build"
OPTIONS = shlex.split(os.environ.get("ENGINE_BUILD_OPTIONS", ""))
Word = str | Path | int


@dataclass
class Run:
    seconds: float
    resident_mb: float
    stdout: str
    processor_seconds: float


def run(*words: Word, repeat: int = 1, fresh: Path | None = None) -> Run:
    """The fastest of some runs. `fresh` is removed before each, and nothing is synced inside one."""
    runs = []
    for _ in range(repeat):
        if fresh:
            fresh.unlink(missing_ok=True)
        os.sync()
        started = time.perf_counter()
        child = subprocess.Popen([str(word) for word in words], stdout=subprocess.PIPE, text=True)
        stdout = child.stdout.read() if child.stdout else ""
        _, status, usage = os.wait4(child.pid, 0)
        if status != 0:
            sys.exit(f"failed: {' '.join(map(str, words))}\n{stdout}")
        seconds, on_processors = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
        runs.append(Run(seconds, usage.ru_maxrss * 1024 / 1e6, stdout, on_processors))
    return min(runs, key=lambda one: one.seconds)


def engine_build(*words: Word, repeat: int = 1, fresh: Path | None = None) -> Run:
    return run(PROGRAM, *words, *OPTIONS, repeat=repeat, fresh=fresh)


def models(work: Path) -> Path:
    folder = work / "full"
    if not (folder / "same-l/enc_fp16.onnx").exists():
        run(sys.executable, ROOT / "scripts/make_standins.py", folder, "--size", "full")
    return folder
