"""Measure each row of docs/performance.md beside its peer, and print the ratios.

Inputs are made here. The full-size stand-ins need torch and onnx the first time. A peer (onnx, ffmpeg,
pedalboard) that is not installed is left out, and the output says so.

The rows `windows` and `steps` take the decoders in the folder DECODERS, and `python` needs the package installed. The
row `gpu` runs only when it is named. It times the decoders' engines beside PyTorch, which must have CUDA.

ENGINE_BUILD names the program, in place of this checkout's. ENGINE_BUILD_OPTIONS holds general options for every
call of it, such as `--tensorrt rtx-1.6`.
"""

import argparse
import importlib.util
import json
import os
import random
import shutil
import struct
import sys
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

from bench_common import PROGRAM, RELEASE, ROOT, Run, Word, engine_build, models, run

RATE, SECONDS = 44100, 380
CHUNKS = (1, 2, 4, 8, 32)
CONVOLUTIONAL_PROFILE = {"min": 1, "opt": 256, "max": 256}


def row(work: str, ours: float, peer: str, theirs: float, unit: str = "s") -> None:
    print(f"| {work} | {ours:.4g} {unit} | {peer}: {theirs:.4g} {unit} | {ours / theirs:.2f} |", flush=True)


def has(module: str) -> bool:
    found = importlib.util.find_spec(module) is not None
    if not found:
        print(f"| | | {module} is not installed | |")
    return found


def python(code: str, *arguments: Word) -> Run:
    return run(sys.executable, "-c", code, *arguments)


def wav(work: Path, seconds: int) -> Path:
    """Float stereo noise that peaks at +6 dB."""
    path, noise = work / f"noise-{seconds}.wav", random.Random(1)
    second = struct.pack(f"<{2 * RATE}f", *(noise.triangular(-2, 2) for _ in range(2 * RATE)))
    size = len(second) * seconds
    fmt = struct.pack("<IHHIIHH", 16, 3, 2, RATE, 8 * RATE, 8, 32)
    with path.open("wb") as out:
        out.write(b"RIFF" + struct.pack("<I", 36 + size) + b"WAVEfmt " + fmt + b"data" + struct.pack("<I", size))
        out.writelines(second for _ in range(seconds))
    return path


def graft(work: Path) -> None:
    source, out = models(work) / "same-l/dec_fp16.onnx", work / "out.onnx"
    ours = engine_build("graft", source, out, repeat=5, fresh=out)
    row("graft, full-size SAME-L", ours.seconds, "cp", run("cp", source, out, repeat=5, fresh=out).seconds)
    if has("onnx"):
        code = "import onnx, sys; m = onnx.load(sys.argv[1]); onnx.checker.check_model(m); onnx.save(m, sys.argv[2])"
        theirs = python(code, source, out)
        row("", ours.seconds, "Python onnx", theirs.seconds)
        row("", ours.resident_mb, "Python onnx", theirs.resident_mb, "MB")
    row("inspect, the same file", engine_build("inspect", source, repeat=5).seconds, "target", 5)
    out.unlink()


def limiter(work: Path) -> None:
    ours, copy = map(float, run(RELEASE / "examples/bench_limiter", SECONDS).stdout.split())
    row("host limiter and quantiser, 380 s", ours, "memory copy", copy)
    source, out = wav(work, SECONDS), work / "out.wav"
    if has("pedalboard"):
        code = (
            "import numpy, pedalboard, sys, timeit\n"
            "x = numpy.fromfile(sys.argv[1], 'f4', offset=44).reshape(-1, 2).T.copy()\n"
            "print(min(timeit.repeat(lambda: pedalboard.BrickwallLimiter()(x, 44100), number=1, repeat=3)))"
        )
        row("", ours, "pedalboard", float(python(code, source).stdout))
    whole = engine_build("limit", "-q", source, out, repeat=9, fresh=out)
    true_peak = engine_build("limit", "-q", "--ceiling=-1dBTP", source, out, repeat=9, fresh=out)
    if shutil.which("ffmpeg"):
        theirs = run("ffmpeg", "-v", "error", "-i", source, "-af", "alimiter=0.977:level=0", out, repeat=5, fresh=out)
        row("limit -q, whole process", whole.seconds, "ffmpeg", theirs.seconds)
        oversampled = f"aresample={4 * RATE},alimiter=0.891:level=0,aresample={RATE}"
        theirs = run("ffmpeg", "-v", "error", "-i", source, "-af", oversampled, out, repeat=3, fresh=out)
        row("limit -q --ceiling=-1dBTP", true_peak.seconds, "ffmpeg at four times the rate", theirs.seconds)
    else:
        row("limit -q, whole process (ffmpeg is not installed)", whole.seconds, "memory copy", copy)
        row("limit -q --ceiling=-1dBTP", true_peak.seconds, "memory copy", copy)


def chain(work: Path, nodes: int) -> Path:
    """That many Identity nodes on float [1, 2, T]. `bench` gives an input named `audio` 4096 frames a latent."""

    def field(number: int, body: bytes | str) -> bytes:
        data = body.encode() if isinstance(body, str) else body
        head, length = [number << 3 | 2], len(data)
        while length >= 128:
            head.append(length & 127 | 128)
            length >>= 7
        return bytes([*head, length]) + data

    shape = field(2, field(1, b"\x08\x01") + field(1, b"\x08\x02") + field(1, field(2, "T")))
    names = ["audio", *(f"t{at}" for at in range(nodes))]
    body = b"".join(field(1, field(1, a) + field(2, b) + field(4, "Identity")) for a, b in pairwise(names))
    for number, name in ((11, names[0]), (12, names[-1])):
        body += field(number, field(1, name) + field(2, field(1, b"\x08\x01" + shape)))
    path = work / f"chain-{nodes}.onnx"
    path.write_bytes(b"\x08\x08" + field(7, body + field(2, "chain")) + field(8, b"\x10\x11"))
    return path


def subgraph(work: Path) -> None:
    def median_seconds(*options: Word) -> float:
        engine_build("graft", chain(work, 1), work / "limiter.onnx", *options)
        timed = engine_build("-q", "bench", work / "limiter.onnx", "--latents", 4096, "--backend", "cpu", "--json")
        return json.loads(timed.stdout)["timings"][0]["p50_ms"] / 1000

    theirs = median_seconds("--limiter", ROOT / "limiter/exported.onnx")
    row("limiter subgraph in ONNX Runtime, 380 s", median_seconds(), "exported.onnx", theirs)


def scratch(work: Path) -> None:
    graph, grafted, plan = work / "scratch.onnx", work / "scratch-grafted.onnx", work / "scratch.trt"
    modes = (["--ceiling=-1dBTP"], ["--streaming"], ["--ceiling=-1dBTP", "--streaming"])

    def scratch_mib(*mode: str) -> list[float]:
        engine_build("graft", graph, grafted, *mode)
        built = json.loads(engine_build("-q", "build", grafted, "-o", plan, "--sm", 89, "--json").stdout)
        return [profile["scratch_bytes"] / 2**20 for profile in built["profiles"]]

    for name, options, upstream in (
        ("same-l/dec_fp16", ["--tuning", "fast"], (485, 7766)),
        ("same-l/dec_fp16", ["--tuning", "exact"], (485, 7766)),
        ("same-s/dec_bf16", ["--precision", "bf16", "--tuning", "fast"], (346, 5512)),
    ):
        engine_build("transform", models(work) / f"{name}.onnx", graph, "--deterministic", *options)
        plain, work_name = scratch_mib(), f"scratch, {name} {' '.join(options)}"
        for ours, longest, theirs in zip(plain, (256, 4096), upstream, strict=True):
            peer = "upstream's figure, from another TensorRT on another GPU"
            row(f"{work_name}, L ≤ {longest}", ours, peer, theirs, "MiB")
        for mode in modes if options == ["--tuning", "fast"] else ():
            for ours, longest, usual in zip(scratch_mib(*mode), (256, 4096), plain, strict=True):
                row(f"{work_name} {' '.join(mode)}, L ≤ {longest}", ours, "the usual graft", usual, "MiB")


def convolutional(work: Path) -> Path:
    folder = work / "convolutional"
    if not (folder / "oobleck.onnx").exists():
        run(sys.executable, ROOT / "scripts/make_decoders.py", folder)
    return folder


def kernels(work: Path) -> None:
    graph, plan = work / "kernels.onnx", work / "kernels.trt"
    for name, options in (("same-l/dec_fp16", []), ("same-s/dec_bf16", ["--precision", "bf16"])):
        totals = []
        for tuning in ("fast", "exact"):
            source = models(work) / f"{name}.onnx"
            engine_build("transform", source, graph, "--deterministic", "--tuning", tuning, *options)
            engine_build("graft", graph, graph)
            engine_build("-q", "build", graph, "-o", plan, "--sm", 89)
            totals.append(json.loads(engine_build("inspect", plan, "--kernels", "--latents", 1292, "--json").stdout))
        for key, unit in (("kernels", "kernels"), ("bytes", "bytes"), ("floor_ms", "ms")):
            fast, exact = (costs["total"][key] for costs in totals)
            row(f"{key}, {name}, 1292 latents, by arithmetic", fast, "--tuning exact", exact, unit)
    for name, channels in (("hifigan", 80), ("dac", 9), ("oobleck", 64)):
        shapes = [f"--{bound}-shapes=latent:1x{channels}x{length}" for bound, length in CONVOLUTIONAL_PROFILE.items()]
        figures = []
        for tuning in ("fast", "exact"):
            source = convolutional(work) / f"{name}.onnx"
            engine_build("transform", source, graph, "--precision", "fp16", "--tuning", tuning)
            engine_build("graft", graph, graph, "--time-axis", 2)
            built = json.loads(engine_build("-q", "build", graph, "-o", plan, "--sm", 89, *shapes, "--json").stdout)
            total = json.loads(engine_build("inspect", plan, "--kernels", "--json").stdout)["total"]
            scratch_mib = built["profiles"][0]["scratch_bytes"] / 2**20
            figures.append((total["kernels"], total["bytes"] / 1e6, total["floor_ms"], scratch_mib))
        units = {"kernels": "kernels", "bytes": "MB", "floor_ms": "ms", "scratch": "MiB"}
        for (key, unit), fast, exact in zip(units.items(), *figures, strict=True):
            row(f"{key}, {name} in fp16, 256 latents, by arithmetic", fast, "--tuning exact", exact, unit)


def runtime(work: Path) -> None:
    """The small stand-in has the full one's bindings, and the engine is a double that takes no time."""
    source, program = ROOT / "audio-tests/fixtures/same-l/dec_fp16.onnx", RELEASE / "examples/bench_runtime"
    ours, copy = (1000 * float(word) for word in run(program, PROGRAM, source, work / "doubles", 1292).stdout.split())
    row("the host's share of decode_into, 1292 latents, on test doubles", ours, "one narrowing copy", copy, "ms")


def pipeline(work: Path) -> None:
    out = work / "pipeline"
    shutil.rmtree(out, ignore_errors=True)
    words: list[Word] = ["-q", "--variant", "same-l", "--model-dir", models(work), "--sm", 89, "--out", out]
    whole = engine_build(*words, "--backend", "cpu")
    seconds = json.loads((out / "report.json").read_text())["seconds"]
    native = seconds["in_tensorrt_builder"] + seconds["in_onnx_runtime"]
    row("whole pipeline, full-size SAME-L", whole.seconds, "inside TensorRT and ONNX Runtime", native)
    row("", whole.resident_mb, "target", 6000, "MB")
    engine_build(*words, "--backend", "cpu", "--case", "dc-over")
    seconds = json.loads((out / "report.json").read_text())["seconds"]
    row("rerun, before verification", seconds["graphs"] + seconds["engines"], "target", 2)


def scaling(work: Path) -> None:
    def tenfold(work_name: str, measure: Callable[[int], Run]) -> None:
        once, ten_times = measure(1), measure(10)
        row(f"{work_name}, ten times", ten_times.seconds, "once", once.seconds)
        row("", ten_times.resident_mb, "once", once.resident_mb, "MB")

    out, decoders = work / "out.wav", work / "scaling"
    tenfold("limit -q, 380 s", lambda n: engine_build("limit", "-q", wav(work, n * SECONDS), out, repeat=2, fresh=out))
    engine_build("-q", "--sm", 89, "--out", decoders, "--case", "dc-over")
    tenfold("verify --wav, 60 s", lambda n: engine_build("-q", "verify", decoders, "--wav", wav(work, n * 60)))
    tenfold("graft, 6000 nodes", lambda n: engine_build("graft", chain(work, n * 6000), work / "out.onnx", repeat=3))


def windows(work: Path) -> None:
    if not (decoders := sorted(Path(os.environ.get("DECODERS", work / "decoders")).glob("*.onnx"))):
        print("| | | DECODERS names no folder of ONNX decoders | |")
    for model in decoders:
        out = work / "windows" / model.stem
        engine_build("-q", "--model", model, "--sample-rate", 24000, "--sm", 89, "--out", out)
        timed = engine_build("-q", "bench", out, "--latents", 700, "--runs", 9, "--json")
        timing = json.loads(timed.stdout)["timings"][-1]
        row(f"{model.stem} in windows, 700 latents", timing["in_windows_ms"], "one call", timing["end_to_end_ms"], "ms")


def steps(work: Path) -> None:
    for model in sorted(Path(os.environ.get("DECODERS") or convolutional(work)).glob("*.onnx")):
        out = work / "steps" / model.stem
        engine_build("-q", "--model", model, "--sample-rate", 44100, "--sm", 89, "--out", out, "--case", "sweep")
        plans = [out / f"sm_89/{model.stem}/dec_fp32_chunkable_{kind}.trt" for kind in ("steps", "limiter")]
        if has("numpy"):
            whole, *chunked = (decoding_cost(plans[1], work, chunk) for chunk in (None, *CHUNKS))
            for chunk, cost in zip(CHUNKS, chunked, strict=True):
                row(f"processor time of {model.stem} in chunks of {chunk}", cost, "a whole decode", whole)
        step, call = (
            json.loads(engine_build("inspect", plan, "--kernels", "--latents", latents, "--json").stdout)["total"]
            for plan, latents in zip(plans, (8, 256), strict=True)
        )
        row(f"kernels of {model.stem} in a step of 8", step["kernels"], "one call", call["kernels"], "kernels")
        row("for each latent", step["flop"] / 8e9, "one call of 256", call["flop"] / 256e9, "GFLOP")


def decoding_cost(plan: Path, work: Path, chunk: int | None) -> float:
    """The processor time for 2^18 more frames, which leaves out the time to load the model."""
    import numpy

    manifest = json.loads(plan.with_suffix(".trt.json").read_text())
    codec, profile = manifest["recipe"]["codec"], manifest["profiles"][0]
    (least,), (most,) = profile["min"].values(), profile["max"].values()
    noise, spent = numpy.random.default_rng(0), []
    for latents in (32, 32 + 2**18 // codec["samples_per_latent"]):
        shape = [size if size == largest else latents for size, largest in zip(least, most, strict=True)]
        codes = codec.get("codebook_size")
        numpy.save(work / "z.npy", noise.integers(codes, size=shape) if codes else noise.standard_normal(shape, "f"))
        options: list[Word] = ["--engines", plan.parents[2]]
        if chunk:
            options += ["--chunk", chunk]
        spent.append(engine_build("-q", "decode", work / "z.npy", work / "out.wav", *options).processor_seconds)
    return spent[1] - spent[0]


def mimi(work: Path) -> None:
    if not has("transformers"):
        return
    if not (work / "mimi/enc_codes.onnx").exists():
        run(sys.executable, ROOT / "scripts/export_mimi.py", work)
    out, latent = work / "mimi-out", work / "mimi.npy"
    engine_build("-q", "--variant", "mimi", "--model-dir", work, "--sm", 89, "--out", out)

    def streamed(seconds: int) -> Run:
        engine_build("-q", "encode", wav(work, seconds), latent, "--engines", out, "--downmix", "--gain-db", -12)
        return engine_build("-q", "decode", latent, work / "out.wav", "--engines", out, "--chunk", 1)

    # The difference leaves out the time to load the model.
    short, long = streamed(8), streamed(88)
    chunk_ms = 1000 * (long.seconds - short.seconds) / (80 * 12.5)
    row("a chunk of one Mimi latent", chunk_ms, "its audio", 80, "ms")
    row("streaming 88 s of Mimi", long.resident_mb, "8 s", short.resident_mb, "MB")


def package(work: Path) -> None:
    if not has("engine_build"):
        return
    out = work / "package"
    engine_build("-q", "--variant", "same-s", "--model-dir", ROOT / "audio-tests/fixtures", "--sm", 89, "--out", out)
    timed = "import engine_build, numpy, statistics, sys, timeit\n{}\nprint(statistics.median(timeit.repeat({}, number=1, repeat=21)))"
    setup = "decoder, z = engine_build.Decoder(sys.argv[1]), numpy.random.randn(256, 700).astype('f4')"
    # In turns, since the machine's speed drifts by more than the difference.
    ours, theirs = [], []
    for _ in range(3):
        ours.append(1000 * float(python(timed.format(setup, "lambda: decoder.decode(z)"), out).stdout))
        in_rust = engine_build("-q", "bench", out, "--latents", 700, "--runs", 21, "--json")
        theirs.append(json.loads(in_rust.stdout)["timings"][0]["in_windows_ms"])
    row("decode from Python, small SAME-S, 700 latents", min(ours), "decode_into in Rust", min(theirs), "ms")
    if has("pedalboard"):
        setup = (
            "import pedalboard; x = numpy.fromfile(sys.argv[1], 'f4', offset=44).reshape(-1, 2); planar = x.T.copy()"
        )
        calls = ("lambda: engine_build.limit(x, 44100)", "lambda: pedalboard.BrickwallLimiter()(planar, 44100)")
        limit, peer = (float(python(timed.format(setup, call), wav(work, SECONDS)).stdout) for call in calls)
        row("limit from Python, 380 s", limit, "pedalboard", peer)


def require_gpu_and_torch(rehearse: bool) -> None:
    if not rehearse:
        findings = json.loads(engine_build("doctor", "--json").stdout)["findings"]
        gpu = next(finding for finding in findings if finding["name"] == "GPU")
        if not gpu["present"]:
            reason = gpu["detail"].split(";")[0]
            sys.exit(f"`gpu` needs an NVIDIA GPU: {reason}. `gpu --rehearse` tries the script on the CPU.")
    for module in ("torch", "onnx", "numpy"):
        if importlib.util.find_spec(module) is None:
            sys.exit(f"`gpu` needs {module}, which {sys.executable} does not have. PYTHON names another interpreter.")
    if not rehearse and not importlib.import_module("torch").cuda.is_available():
        sys.exit(f"`gpu` needs a PyTorch that can use the GPU, and the one in {sys.executable} cannot.")


def main() -> None:
    measures = (graft, limiter, subgraph, scratch, kernels, runtime, pipeline, scaling, windows, steps, mimi)
    rows = {one.__name__: one for one in measures} | {"python": package}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", help=f"some of: {', '.join(rows)} (default: all of those), or gpu")
    parser.add_argument("--work", type=Path, default=ROOT / "target/bench", help="a folder with 20 GB free")
    parser.add_argument("--rehearse", action="store_true", help="try `gpu` on the CPU, with the small stand-ins")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - {*rows, "gpu"}:
        parser.error(f"no such row: {', '.join(unknown)}")
    if "gpu" in arguments.rows:
        require_gpu_and_torch(arguments.rehearse)
    elif arguments.rehearse:
        parser.error("--rehearse is for the row gpu")
    arguments.work.mkdir(parents=True, exist_ok=True)
    if chosen := [name for name in arguments.rows or rows if name in rows]:
        print("| Work | engine-build | Beside | Ratio |\n|---|---|---|---|")
        for name in chosen:
            rows[name](arguments.work)
    if "gpu" in arguments.rows:
        import bench_gpu  # imports torch, which the other rows can do without

        bench_gpu.report(bench_gpu.REHEARSAL if arguments.rehearse else bench_gpu.ON_GPU, arguments.work)


if __name__ == "__main__":
    main()
