#!/usr/bin/env python3
"""Turn the unfolded stand-ins in DIR into the two published fp8 forms, as same-{s,l}/{dec,enc}_fp8.onnx.

    make_standins.py DIR --unfolded && make_fp8.py DIR

A quantised layer is MatMul(DequantizeLinear(QuantizeLinear(x)), Transpose(DequantizeLinear(E4M3FN weight))).

    SAME-L  the feed-forward layers, with one float16 scale for each tensor
    SAME-S  every dense layer, with a float32 scale for each row of a weight; the rest stays float32

The files keep what TensorRT accepts and ONNX Runtime refuses: fp8 at opset 17, and a scalar zero point
beside per-channel scales. So they do not pass ONNX's checker. The encoders pad their own input to whole
latents, and leave their output's channel axis open.

Needs onnx 1.19 or newer, and numpy.
"""

import argparse
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

LATENT_CHANNELS = 256
SAMPLES_PER_LATENT = 4096
REACH = 17
FP8 = helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT8E4M3FN)
FP8_MAX = 448.0
HEADROOM = 4.0  # over the calibration's peaks; unlike an integer, fp8 loses next to nothing to it
ZERO_POINT = "fp8_zero_point"


@dataclass(frozen=True)
class Form:
    source_precision: str
    weight_suffixes: tuple[str, ...]
    per_channel: bool


FORMS = {
    "same-s": Form("bf16", (".weight",), per_channel=True),
    "same-l": Form("fp16", (".up.weight", ".down.weight"), per_channel=False),
}


@dataclass
class Layer:
    matmul: NodeProto
    transpose: NodeProto
    weight: TensorProto


# The reference evaluator finds each of these three operators by its class's name.
class diff_attn_swa(OpRun):
    op_domain = "samel"

    def _run(self, q: np.ndarray, k: np.ndarray, v: np.ndarray, num_heads: int) -> tuple[np.ndarray]:
        scores = np.einsum("bqhd,bkhd->bhqk", q, k) / math.sqrt(q.shape[-1])
        at = np.arange(q.shape[1])
        scores[..., abs(at[:, None] - at) > REACH] = -np.inf
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = np.einsum("bhqk,bkhd->bqhd", shares / shares.sum(-1, keepdims=True), v)
        return (mixed[:, :, :num_heads] - mixed[:, :, num_heads:],)


class RandomNormalLike(OpRun):
    """No dither, so that every run writes the same scales."""

    def _run(self, x: np.ndarray, **_: object) -> tuple[np.ndarray]:
        return (np.zeros_like(x),)


class MatMul(OpRun):
    """numpy's float16 product is too slow for the full width."""

    def _run(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray]:
        return ((a.astype(np.float32) @ b.astype(np.float32)).astype(a.dtype),)


def dense_layers(graph: GraphProto, form: Form) -> list[Layer]:
    weights = {one.name: one for one in graph.initializer if one.name.endswith(form.weight_suffixes)}
    transposes = {one.output[0]: one for one in graph.node if one.op_type == "Transpose" and one.input[0] in weights}
    return [
        Layer(node, transpose, weights[transpose.input[0]])
        for node in graph.node
        if node.op_type == "MatMul" and (transpose := transposes.get(node.input[1]))
    ]


def activation_peaks(model: ModelProto, layers: list[Layer]) -> list[float]:
    """The largest magnitude that enters each layer, on noise from quiet to far too loud."""
    source = model.graph.input[0].name
    shape = (1, LATENT_CHANNELS, 4) if source == "latent" else (1, 2, 4 * SAMPLES_PER_LATENT)
    noise = np.random.default_rng(1).standard_normal(shape, np.float32)
    evaluator = ReferenceEvaluator(model, new_ops=[diff_attn_swa, RandomNormalLike, MatMul])
    names = [layer.matmul.input[0] for layer in layers]
    peaks = [[np.abs(x).max() for x in evaluator.run(names, {source: noise * gain})] for gain in (0.1, 1.0, 4.0)]
    return np.max(peaks, axis=0).tolist()


def scale_for(peak: np.ndarray | float, dtype: np.dtype) -> np.ndarray:
    """Rounded up, so that the peak stays within fp8's range."""
    nearest = (np.asarray(peak, np.float64) / FP8_MAX).astype(dtype)
    return np.asarray(np.nextafter(nearest, dtype.type(np.inf)))


def add_constant(graph: GraphProto, name: str, value: np.ndarray) -> str:
    graph.initializer.append(numpy_helper.from_array(value, name))
    return name


def insert_before(graph: GraphProto, reader: NodeProto, op: str, inputs: list[str], **attributes: Any) -> None:
    """Passes the reader's first input through a new node."""
    name = f"{reader.name}/{op}"
    node = helper.make_node(op, [reader.input[0], *inputs], [f"{name}_output_0"], name, **attributes)
    reader.input[0] = node.output[0]
    graph.node.insert(list(graph.node).index(reader), node)


def quantise(graph: GraphProto, layer: Layer, activation_peak: float, per_channel: bool) -> None:
    name, weight = layer.weight.name, numpy_helper.to_array(layer.weight)
    scale = scale_for(abs(weight).max(axis=1 if per_channel else None), weight.dtype)
    stored = (weight.astype(np.float32) / scale.reshape(-1, 1)).astype(FP8)
    layer.weight.CopyFrom(numpy_helper.from_array(stored, name))
    weight_scale = add_constant(graph, f"{name}_scale", scale)
    axis = {"axis": 0} if per_channel else {}
    insert_before(graph, layer.transpose, "DequantizeLinear", [weight_scale, ZERO_POINT], **axis)

    input_scale = add_constant(graph, f"{name}_input_scale", scale_for(HEADROOM * activation_peak, weight.dtype))
    for op in ("QuantizeLinear", "DequantizeLinear"):
        insert_before(graph, layer.matmul, op, [input_scale, ZERO_POINT])


def pad_to_whole_latents(graph: GraphProto) -> None:
    source = graph.input[0].name
    for node in graph.node:
        node.input[:] = ["pad/padded" if name == source else name for name in node.input]
    step = add_constant(graph, "pad/step", np.array([SAMPLES_PER_LATENT], np.int64))
    other_edges = add_constant(graph, "pad/other_edges", np.zeros(5, np.int64))
    nodes = [
        helper.make_node("Shape", [source], ["pad/length"], start=2),
        helper.make_node("Mod", ["pad/length", step], ["pad/over"]),
        helper.make_node("Sub", [step, "pad/over"], ["pad/to_next"]),
        helper.make_node("Mod", ["pad/to_next", step], ["pad/missing"]),
        helper.make_node("Concat", [other_edges, "pad/missing"], ["pad/edges"], axis=0),
        helper.make_node("Pad", [source, "pad/edges"], ["pad/padded"]),
    ]
    for at, node in enumerate(nodes):
        node.name = node.output[0]
        graph.node.insert(at, node)


def write_fp8(source: Path, form: Form, out: Path) -> None:
    model = onnx.load(source)
    graph = model.graph
    layers = dense_layers(graph, form)
    if not layers:
        raise SystemExit(f"{source} has no weight behind a Transpose: write it with make_standins.py --unfolded")
    peaks = activation_peaks(model, layers)
    add_constant(graph, ZERO_POINT, np.zeros((), FP8))
    for layer, peak in zip(layers, peaks, strict=True):
        quantise(graph, layer, peak, form.per_channel)
    if graph.input[0].name == "audio":
        pad_to_whole_latents(graph)
        graph.output[0].type.tensor_type.shape.dim[1].dim_param = "latent_channels"
    onnx.save(model, out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", metavar="DIR", type=Path)
    folder = parser.parse_args().folder
    variants = [variant for variant in FORMS if (folder / variant).is_dir()]
    if not variants:
        parser.error(f"{folder} holds neither {' nor '.join(FORMS)}")
    for variant in variants:
        form, codec = FORMS[variant], folder / variant
        for kind in ("dec", "enc"):
            write_fp8(codec / f"{kind}_{form.source_precision}.onnx", form, codec / f"{kind}_fp8.onnx")


if __name__ == "__main__":
    main()
