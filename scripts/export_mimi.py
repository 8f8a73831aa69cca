#!/usr/bin/env python3
"""Export Kyutai's Mimi, a trained codec (24 kHz mono, 1920 samples per latent), as four float32 ONNX graphs.

    OUT_DIR/mimi/dec.onnx          latent [1, 512, L]          -> audio [1, 1, 1920 L]
    OUT_DIR/mimi/enc.onnx          audio [1, 1, 1920 L]        -> latent, after the quantiser's round trip
    OUT_DIR/mimi/dec_codes.onnx    codes [1, CODEBOOKS, L]     -> audio
    OUT_DIR/mimi/enc_codes.onnx    audio                       -> codes (int64)

Audio must be padded to a whole number of latents. That makes every convolution's padding a constant, so the
graphs are written node by node from the weights: a trace would carry the padding and the attention mask as long
chains of shape arithmetic. Each graph is then compared with the model in transformers, and a mismatch exits with 1.

Needs torch, transformers (tested with 5.27), onnx, onnxruntime and numpy.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn
from transformers import MimiModel
from transformers.models.mimi.modeling_mimi import MimiConv1d, MimiConvTranspose1d, MimiResnetBlock

REPOSITORY = "kyutai/mimi"
CREDIT = (
    f"Mimi is by Kyutai (https://huggingface.co/{REPOSITORY}), under CC BY 4.0 "
    "(https://creativecommons.org/licenses/by/4.0/). These files are its weights, converted to ONNX."
)
OPSET, IR_VERSION = 17, 8
RATE, SAMPLES_PER_LATENT, LATENT_CHANNELS, MOST_CODEBOOKS = 24000, 1920, 512, 32
CHECKED_LENGTHS = (1, 2, 37, 126, 300)  # the transformers' window starts to slide after 125 latents
ERROR_BOUND_DB = -90
# Rounding may settle a near tie between two codebook entries either way, which changes that latent outright.
FLIPPED_SHARE_BOUND = 0.01


class Graph:
    """An ONNX graph being written. Values are passed around by name."""

    def __init__(self, model: nn.Module) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: dict[str, TensorProto] = {}
        self.module_names = {module: name for name, module in model.named_modules()}

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [f"{name}_output"], name, **attributes))
        return f"{name}_output"

    def constant(self, name: str, value: Tensor | float | list[int]) -> str:
        """Integers become int64, and floats float32. A name is stored once, however often it is used."""
        if name not in self.initializers:
            self.initializers[name] = numpy_helper.from_array(torch.as_tensor(value).detach().numpy(), name)
        return name

    def integers(self, *values: int) -> str:
        return self.constant("integers_" + "_".join(map(str, values)), list(values))

    def weight(self, owner: nn.Module, role: str, value: Tensor | float) -> str:
        return self.constant(f"{self.module_names[owner]}.{role}", value)

    def parameters(self, owner: nn.Module) -> list[str]:
        return [self.weight(owner, role, value) for role, value in owner.named_parameters()]

    def swap_time_and_channels(self, x: str) -> str:
        return self.add("Transpose", x, perm=[0, 2, 1])

    def save(self, source: onnx.ValueInfoProto, sink: onnx.ValueInfoProto, path: Path) -> None:
        """The last node's result becomes the output."""
        self.nodes[-1].output[0] = sink.name
        graph = helper.make_graph(self.nodes, f"mimi_{path.stem}", [source], [sink], list(self.initializers.values()))
        opsets = [helper.make_opsetid("", OPSET)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, doc_string=CREDIT), path)
        onnx.checker.check_model(path, full_check=True)


def causal_convolution(graph: Graph, layer: MimiConv1d | MimiConvTranspose1d, x: str) -> str:
    conv = layer.conv
    overlap = (conv.kernel_size[0] - 1) * conv.dilation[0] + 1 - conv.stride[0]
    layout = {"kernel_shape": conv.kernel_size, "strides": conv.stride, "dilations": conv.dilation}
    if isinstance(layer, MimiConvTranspose1d):
        return graph.add("ConvTranspose", x, *graph.parameters(conv), pads=[0, overlap], group=conv.groups, **layout)
    if layer.pad_mode == "replicate":
        x, overlap = graph.add("Pad", x, graph.integers(0, 0, overlap, 0, 0, 0), mode="edge"), 0
    return graph.add("Conv", x, *graph.parameters(conv), pads=[overlap, 0], group=conv.groups, **layout)


def seanet(graph: Graph, layers: nn.ModuleList, x: str) -> str:
    for layer in layers:
        if isinstance(layer, nn.ELU):
            x = graph.add("Elu", x)
        elif isinstance(layer, MimiResnetBlock):
            x = graph.add("Add", x, seanet(graph, layer.block, x))
        else:
            x = causal_convolution(graph, layer, x)
    return x


@dataclass(frozen=True)
class Positions:
    """What a transformer's layers share: the rotary tables, [T, head], and the additive mask, [T, T]."""

    cosine: str
    sine: str
    mask: str


def positions_of(graph: Graph, stack: nn.Module, tokens: str) -> Positions:
    zero, one = graph.constant("zero", 0), graph.constant("one", 1)
    steps = graph.add("Range", zero, graph.add("Gather", graph.add("Shape", tokens), one), one)
    column = graph.add("Unsqueeze", steps, graph.integers(1))

    age = graph.add("Sub", column, steps)
    in_window = graph.add("Less", age, graph.constant("window", stack.config.sliding_window))
    visible = graph.add("And", graph.add("GreaterOrEqual", age, zero), in_window)
    mask = graph.add("Where", visible, graph.constant("visible", 0.0), graph.constant("hidden", -torch.inf))

    # Negating the first half's frequencies gives its sines the minus sign of the rotation.
    frequencies = stack.rotary_emb.inv_freq
    signed = graph.weight(stack, "frequencies", torch.cat([-frequencies, frequencies]))
    angles = graph.add("Mul", graph.add("Cast", column, to=TensorProto.FLOAT), signed)
    return Positions(graph.add("Cos", angles), graph.add("Sin", angles), mask)


def linear(graph: Graph, layer: nn.Module, x: str) -> str:
    """A projection without bias, of the last axis. A 1x1 convolution's weights serve too."""
    return graph.add("MatMul", x, graph.weight(layer, "transposed", layer.weight.flatten(1).T))


def attention(graph: Graph, layer: nn.Module, positions: Positions, x: str) -> str:
    heads, width = layer.num_heads, layer.head_dim

    def by_head(projection: nn.Module) -> str:
        split = graph.add("Reshape", linear(graph, projection, x), graph.integers(1, -1, heads, width))
        return graph.add("Transpose", split, perm=[0, 2, 1, 3])

    def rotated(vectors: str) -> str:
        low, high = (
            graph.add("Slice", vectors, graph.integers(start), graph.integers(start + width // 2), graph.integers(3))
            for start in (0, width // 2)
        )
        across = graph.add("Mul", graph.add("Concat", high, low, axis=3), positions.sine)
        return graph.add("Add", graph.add("Mul", vectors, positions.cosine), across)

    queries = graph.add("Mul", rotated(by_head(layer.q_proj)), graph.constant("attention_scale", layer.scaling))
    keys = graph.add("Transpose", rotated(by_head(layer.k_proj)), perm=[0, 1, 3, 2])
    scores = graph.add("Add", graph.add("MatMul", queries, keys), positions.mask)
    mixed = graph.add("MatMul", graph.add("Softmax", scores, axis=3), by_head(layer.v_proj))
    joined = graph.add(
        "Reshape", graph.add("Transpose", mixed, perm=[0, 2, 1, 3]), graph.integers(1, -1, heads * width)
    )
    return linear(graph, layer.o_proj, joined)


def feed_forward(graph: Graph, layer: nn.Module, x: str) -> str:
    x = linear(graph, layer.fc1, x)
    # Opset 17 has no Gelu.
    erf = graph.add("Erf", graph.add("Div", x, graph.constant("root_of_two", 2**0.5)))
    gated = graph.add("Mul", x, graph.add("Add", erf, graph.constant("unity", 1.0)))
    return linear(graph, layer.fc2, graph.add("Mul", gated, graph.constant("half", 0.5)))


def transformer(graph: Graph, stack: nn.Module, x: str) -> str:
    def normalised(norm: nn.Module, tokens: str) -> str:
        return graph.add("LayerNormalization", tokens, *graph.parameters(norm), axis=-1, epsilon=norm.eps)

    x = graph.swap_time_and_channels(x)
    positions = positions_of(graph, stack, x)
    for layer in stack.layers:
        update = attention(graph, layer.self_attn, positions, normalised(layer.input_layernorm, x))
        x = graph.add("Add", x, graph.add("Mul", update, *graph.parameters(layer.self_attn_layer_scale)))
        update = feed_forward(graph, layer.mlp, normalised(layer.post_attention_layernorm, x))
        x = graph.add("Add", x, graph.add("Mul", update, *graph.parameters(layer.mlp_layer_scale)))
    return graph.swap_time_and_channels(x)


def quantisers(model: MimiModel, codebooks: int) -> list[tuple[nn.Module, list[nn.Module]]]:
    """The semantic and the acoustic quantiser, each with the codebooks that it uses, if it uses any."""
    semantic = model.quantizer.semantic_residual_vector_quantizer
    acoustic = model.quantizer.acoustic_residual_vector_quantizer
    counts = [(semantic, len(semantic.layers)), (acoustic, codebooks - len(semantic.layers))]
    return [(part, [layer.codebook for layer in part.layers[:count]]) for part, count in counts if count > 0]


def entries(graph: Graph, codebook: nn.Module, indices: str) -> str:
    return graph.add("Gather", graph.weight(codebook, "entries", codebook.embed), indices)


def nearest(graph: Graph, codebook: nn.Module, vectors: str) -> str:
    """The entry e that is nearest to v has the largest v.e - e.e / 2."""
    products = graph.add("MatMul", vectors, graph.weight(codebook, "transposed", codebook.embed.T))
    half_energies = graph.weight(codebook, "half_energies", codebook.embed.square().sum(dim=1) / 2)
    return graph.add("ArgMax", graph.add("Sub", products, half_energies), axis=2, keepdims=0)


def encode(graph: Graph, model: MimiModel, codebooks: int) -> list[str]:
    """From `audio` to each codebook's indices, [1, L]."""
    x = seanet(graph, model.encoder.encoder_seanet.layers, "audio")
    x = transformer(graph, model.encoder.encoder_transformer, x)
    x = graph.swap_time_and_channels(causal_convolution(graph, model.encoder.downsample, x))
    rows = []
    for quantiser, books in quantisers(model, codebooks):
        residual = linear(graph, quantiser.input_proj, x)
        for book in books:
            rows.append(nearest(graph, book, residual))
            if book is not books[-1]:
                residual = graph.add("Sub", residual, entries(graph, book, rows[-1]))
    return rows


def dequantise(graph: Graph, model: MimiModel, rows: list[str]) -> str:
    def total(terms: list[str]) -> str:
        return graph.add("Add", total(terms[:-1]), terms[-1]) if len(terms) > 1 else terms[0]

    remaining = iter(rows)
    parts = [
        linear(graph, quantiser.output_proj, total([entries(graph, book, next(remaining)) for book in books]))
        for quantiser, books in quantisers(model, len(rows))
    ]
    return graph.swap_time_and_channels(total(parts))


def decode(graph: Graph, model: MimiModel, latent: str) -> str:
    x = causal_convolution(graph, model.decoder.upsample, latent)
    x = transformer(graph, model.decoder.decoder_transformer, x)
    return seanet(graph, model.decoder.decoder_seanet.layers, x)


def export(model: MimiModel, codebooks: int, folder: Path) -> None:
    audio = helper.make_tensor_value_info("audio", TensorProto.FLOAT, [1, 1, "samples"])
    latent = helper.make_tensor_value_info("latent", TensorProto.FLOAT, [1, LATENT_CHANNELS, "latents"])
    codes = helper.make_tensor_value_info("codes", TensorProto.INT64, [1, codebooks, "latents"])

    graph = Graph(model)
    decode(graph, model, "latent")
    graph.save(latent, audio, folder / "dec.onnx")

    graph = Graph(model)
    dequantise(graph, model, encode(graph, model, codebooks))
    graph.save(audio, latent, folder / "enc.onnx")

    graph = Graph(model)
    rows = [graph.add("Gather", "codes", graph.constant(f"row_{row}", row), axis=1) for row in range(codebooks)]
    decode(graph, model, dequantise(graph, model, rows))
    graph.save(codes, audio, folder / "dec_codes.onnx")

    graph = Graph(model)
    rows = [graph.add("Unsqueeze", row, graph.integers(1)) for row in encode(graph, model, codebooks)]
    graph.add("Concat", *rows, axis=1)
    graph.save(audio, codes, folder / "enc_codes.onnx")


def melody(latents: int) -> Tensor:
    """Plucked notes over faint noise, so that the codes vary from one latent to the next."""
    generator = np.random.default_rng(latents)
    samples, note_samples = latents * SAMPLES_PER_LATENT, RATE // 5
    note, since_pluck = np.divmod(np.arange(samples), note_samples)
    phase = 2 * np.pi * generator.uniform(100, 800, note[-1] + 1)[note] * since_pluck / RATE
    tone = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 9))
    audio = 0.4 * tone * np.exp(-3 * since_pluck / note_samples) + generator.normal(0, 0.01, samples)
    return torch.from_numpy(audio).float().view(1, 1, -1)


def reference(model: MimiModel, codebooks: int, latents: int) -> dict[str, np.ndarray]:
    source = melody(latents)
    codes = model.encode(source, num_quantizers=codebooks).audio_codes
    latent, decoded = model.quantizer.decode(codes), model.decode(codes).audio_values
    return {"source": source.numpy(), "codes": codes.numpy(), "latent": latent.numpy(), "decoded": decoded.numpy()}


def compare_audio(actual: np.ndarray, expected: np.ndarray) -> tuple[bool, str]:
    with np.errstate(divide="ignore"):
        error_db = 20 * np.log10(np.abs(actual - expected).max() / np.abs(expected).max())
    return bool(error_db <= ERROR_BOUND_DB), f"largest error {error_db:.1f} dB against the peak"


def compare_quantised(actual: np.ndarray, expected: np.ndarray) -> tuple[bool, str]:
    """For latents and for codes: the bound is far below one step of a code."""
    close = np.abs(actual - expected) <= np.abs(expected).max() * 10 ** (ERROR_BOUND_DB / 20)
    flipped = ~close.all(axis=1)
    return bool(flipped.mean() <= FLIPPED_SHARE_BOUND), f"{flipped.sum()} of {flipped.size} latents differ"


def check(model: MimiModel, codebooks: int, folder: Path) -> bool:
    references = {latents: reference(model, codebooks, latents) for latents in CHECKED_LENGTHS}
    cases: list[tuple[str, str, str, Callable[[np.ndarray, np.ndarray], tuple[bool, str]]]] = [
        ("dec.onnx", "latent", "decoded", compare_audio),
        ("enc.onnx", "source", "latent", compare_quantised),
        ("dec_codes.onnx", "codes", "decoded", compare_audio),
        ("enc_codes.onnx", "source", "codes", compare_quantised),
    ]
    all_match = True
    for file, given, wanted, compare in cases:
        path = folder / file
        print(f"{path}: {path.stat().st_size / 1e6:.1f} MB")
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        for latents, arrays in references.items():
            (actual,) = session.run(None, {session.get_inputs()[0].name: arrays[given]})
            expected = arrays[wanted]
            if (actual.dtype, actual.shape) == (expected.dtype, expected.shape):
                matches, finding = compare(actual, expected)
            else:
                matches, finding = False, f"{actual.dtype} {actual.shape}, not {expected.dtype} {expected.shape}"
            print(f"  L = {latents}: {finding}{'' if matches else ': MISMATCH'}", flush=True)
            all_match &= matches
    return all_match


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, metavar="OUT_DIR")
    parser.add_argument("--codebooks", type=int, default=8, help=f"from 1 to {MOST_CODEBOOKS} (default: %(default)s)")
    arguments = parser.parse_args()
    if not 1 <= arguments.codebooks <= MOST_CODEBOOKS:
        parser.error(f"--codebooks must be from 1 to {MOST_CODEBOOKS}")
    folder = arguments.out / "mimi"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot create {folder}: {error.strerror}")

    print(CREDIT, flush=True)
    model = MimiModel.from_pretrained(REPOSITORY, dtype=torch.float32).eval()
    export(model, arguments.codebooks, folder)
    if not check(model, arguments.codebooks, folder):
        sys.exit(f"the graphs in {folder} do not match {REPOSITORY}: do not use them")


if __name__ == "__main__":
    main()
