"""The row `gpu` of bench.py: the decoders' engines beside the same architecture in PyTorch, and their kernels."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from bench_common import OPTIONS, PROGRAM, ROOT, Word, engine_build, models
from make_standins import HEAD, LATENT_CHANNELS, LAYOUTS, REACH, Decoder, attend, to_mixed_half

VARIANTS = ("same-l", "same-s")
WARMUP_CALLS, TIMED_CALLS = 3, 20
KERNELS_SHOWN, KERNEL_NAME_WIDTH = 10, 100
QUERIES = 64  # in one block of the sliding attention
KEYS = 104  # QUERIES + 2 * REACH, rounded up to the multiple of 8 that PyTorch's fused kernels want in a mask
ATTENTION_BOUND_DB = -60


@dataclass(frozen=True)
class Setting:
    size: str
    device: str
    backend: str
    lengths: tuple[int, ...]
    profiled_length: int

    @property
    def on_gpu(self) -> bool:
        return self.device == "cuda"


ON_GPU = Setting("full", "cuda", "tensorrt", lengths=(256, 1292, 4096), profiled_length=1292)
REHEARSAL = Setting("small", "cpu", "cpu", lengths=(4, 15), profiled_length=15)

Milliseconds = dict[int, float]  # by length in latents


def fused_attention(q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None = None) -> Tensor:
    """`attend` in PyTorch's own kernel, which takes one type. The subtraction is in float32."""
    q, k, v = (x.to(v.dtype).transpose(1, 2) for x in (q, k, v))
    plus, minus = F.scaled_dot_product_attention(q, k, v, visible).transpose(1, 2).float().chunk(2, dim=2)
    return plus - minus


def blocked_sliding_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """`attend` with a reach, in float16 and in linear time: each block of queries sees one window of keys."""
    tokens = q.shape[1]
    blocks = -(-tokens // QUERIES)
    spare = blocks * QUERIES - tokens

    def windows(x: Tensor, before: int, width: int) -> Tensor:
        padded = F.pad(x[0].half(), (0, 0, 0, 0, before, spare + width - QUERIES - before))
        return padded.unfold(0, width, QUERIES).permute(0, 3, 1, 2)

    starts = QUERIES * torch.arange(blocks, device=q.device).reshape(-1, 1, 1, 1)
    query_at = starts + torch.arange(QUERIES, device=q.device)[:, None]
    key_at = starts + torch.arange(KEYS, device=q.device) - REACH
    visible = ((query_at - key_at).abs() <= REACH) & (key_at >= 0) & (key_at < tokens)
    mixed = fused_attention(windows(q, 0, QUERIES), windows(k, REACH, KEYS), windows(v, REACH, KEYS), visible)
    return mixed.flatten(0, 1)[None, :tokens]


def check_sliding_attention() -> float:
    """The worst error against dense float64 attention, in dB. A peer that does other work is no peer."""
    errors = []
    for tokens in (REACH, QUERIES, QUERIES + 1, 20 * REACH):
        q, k, v = torch.randn(3, 1, tokens, 4, HEAD)
        dense = attend(q.double(), k.double(), v.double(), REACH)
        errors.append(20 * torch.log10((blocked_sliding_attention(q, k, v) - dense).norm() / dense.norm()))
    worst = torch.stack(errors).max().item()
    if not worst <= ATTENTION_BOUND_DB:
        sys.exit(f"PyTorch's blocked attention is {worst:.1f} dB from the dense one; the bound is {ATTENTION_BOUND_DB}")
    return worst


def call_ms(call: Callable[[Tensor], Tensor], latent: Tensor) -> float:
    if not latent.is_cuda:
        started = time.perf_counter()
        call(latent)
        return 1000 * (time.perf_counter() - started)
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    call(latent)
    end.record()
    end.synchronize()
    return start.elapsed_time(end)


@torch.no_grad()
def time_pytorch(setting: Setting, variant: str) -> tuple[Milliseconds, Milliseconds]:
    """The raw audio's median time, eager and under torch.compile."""
    layout = LAYOUTS[variant, setting.size]
    decoder = Decoder(layout).eval().to(setting.device)
    for block in decoder.trunk.blocks:
        block.attention = blocked_sliding_attention if layout.sliding else fused_attention
    if layout.sliding:
        to_mixed_half(decoder)
    else:
        decoder.bfloat16()

    def medians(call: Callable[[Tensor], Tensor]) -> Milliseconds:
        found = {}
        for length in setting.lengths:
            latent = torch.randn(1, LATENT_CHANNELS, length, device=setting.device)
            times = [call_ms(call, latent) for _ in range(WARMUP_CALLS + TIMED_CALLS)]
            found[length] = statistics.median(times[WARMUP_CALLS:])
        return found

    # With fixed shapes PyTorch gets kernels for each length. `fullgraph` makes a fall back to eager an error.
    torch.compiler.reset()
    compiled = torch.compile(decoder.raw, dynamic=False, fullgraph=True)
    with torch.autocast(setting.device, torch.bfloat16, enabled=not layout.sliding):
        return medians(decoder.raw), medians(compiled)


def build_decoders(setting: Setting, variant: str, work: Path) -> tuple[Path, Path]:
    """The limited and the noclip plan, or in a rehearsal their graphs."""
    source = models(work) if setting.on_gpu else ROOT / "audio-tests/fixtures"
    out = work / f"gpu-{setting.size}" / variant
    target: list[Word] = [] if setting.on_gpu else ["--sm", 89]
    engine_build(
        "-q", "--variant", variant, "--model-dir", source, "--kind", "dec", "--out", out,
        "--backend", setting.backend, "--case", "random-latent/8", *target,
    )  # fmt: skip
    files = json.loads((out / "report.json").read_text())["runs"][0]["files"]
    paths = {file["role"]: out / file["path"] for file in files}
    form = "plan" if setting.on_gpu else "graph"
    return paths[f"limited-{form}"], paths[f"noclip-{form}"]


def bench_words(setting: Setting, decoder: Path, *lengths: int) -> list[str]:
    return [
        "-q", "bench", str(decoder), "--latents", ",".join(map(str, lengths)), "--backend", setting.backend,
        "--warmup", str(WARMUP_CALLS), "--runs", str(TIMED_CALLS), "--json",
    ]  # fmt: skip


def time_engine(setting: Setting, decoder: Path) -> tuple[Milliseconds, list[str]]:
    """Each length's median in the first profile that takes it, as a runtime would choose; and what ran it."""
    timed = json.loads(engine_build(*bench_words(setting, decoder, *setting.lengths)).stdout)
    if setting.on_gpu and not timed["engines_executed"]:
        sys.exit(f"{decoder} was timed with {timed['backend']}, and not as an engine")
    medians: Milliseconds = {}
    for timing in timed["timings"]:
        medians.setdefault(timing["latents"], timing["p50_ms"])
    return medians, [f"engine-build ran on {timed['backend']}.", *timed["notes"]]


def profile_kernels(setting: Setting, decoder: Path) -> list[dict[str, Any]]:
    """Costliest first. Only TensorRT has the profiler, so a rehearsal may get none."""
    words = [str(PROGRAM), *bench_words(setting, decoder, setting.profiled_length), "--kernels", *OPTIONS]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    kernels = json.loads(done.stdout)["timings"][0].get("kernels") if done.returncode == 0 else None
    if setting.on_gpu and not kernels:
        sys.exit(f"no kernels from: {' '.join(words)}\n{done.stderr}")
    return kernels or []


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_kernels(title: str, kernels: list[dict[str, Any]]) -> None:
    if not kernels:
        print(f"\n{title}: none, without TensorRT's profiler.")
        return
    total = sum(kernel["ms"] for kernel in kernels)
    print(f"\n{title}, of {len(kernels)} that take {total:.2f} ms under the profiler:")
    print_head("Kernel", "ms", "Share")
    for kernel in kernels[:KERNELS_SHOWN]:
        name = kernel["name"][:KERNEL_NAME_WIDTH].replace("|", "\\|")
        print_row(f"`{name}`", f"{kernel['ms']:.3f}", f"{kernel['ms'] / total:.1%}")


def report(setting: Setting, work: Path) -> None:
    torch.manual_seed(1)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
    attention_error = check_sliding_attention()
    if setting.on_gpu:
        print(f"Decode latency of the full-size stand-ins on {torch.cuda.get_device_name()}.")
    else:
        print("A CPU REHEARSAL on the small stand-ins. No engine runs, and these figures say nothing about a GPU.")
    print(f"Medians of {TIMED_CALLS} calls in ms, without copies. A ratio below 1 means that engine-build is faster.")

    decoders = {variant: build_decoders(setting, variant, work) for variant in VARIANTS}
    notes = []
    print_head("Decoder", "L", "engine-build", "PyTorch eager", "Ratio", "torch.compile", "Ratio")
    for variant, pair in decoders.items():
        eager, compiled = time_pytorch(setting, variant)
        torch.cuda.empty_cache()  # the engines run in another process, and need that memory
        for tail, decoder in zip(("limited", "noclip"), pair, strict=True):
            ours, remarks = time_engine(setting, decoder)
            notes += remarks
            for length in setting.lengths:
                figures = [ours[length]]
                for peer in (eager, compiled):
                    figures += [peer[length], ours[length] / peer[length]]
                print_row(f"{variant}, {tail}", length, *(f"{figure:.2f}" for figure in figures))

    print("", *dict.fromkeys(notes), sep="\n")
    print(f"PyTorch {torch.__version__} makes the raw audio, with no limiter and with TF32 on. SAME-S is in bfloat16.")
    print("SAME-L has the published types (float16, with float32 attention projections), and blocked float16")
    print(f"attention that is {attention_error:.1f} dB from dense float64 attention.")
    for variant, (limited, _) in decoders.items():
        title = f"The costliest kernels of {variant}, limited, at L = {setting.profiled_length}"
        print_kernels(title, profile_kernels(setting, limited))
