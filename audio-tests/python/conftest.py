import os
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import engine_build

os.environ["CUDA_VISIBLE_DEVICES"] = ""
QUICKLY = {"sm": 89, "optimization_level": 0}
ROOT = Path(__file__).parents[2]
on_doubles = pytest.mark.skipif(
    "DOUBLES_LIBRARY" not in os.environ, reason="audio-tests/runtime runs it on the doubles"
)


def save_vocoder(path, takes_speaker=False, is_noisy=False):
    """From [B, 8, L] to mono, with a hop of 256 and a reach of three latents."""
    random = np.random.default_rng(0)
    weights = {"mix": random.normal(0, 0.15, (8, 8, 7)), "up": random.normal(0, 0.2, (8, 1, 256))}
    inputs = [helper.make_tensor_value_info("latent", onnx.TensorProto.FLOAT, ["B", 8, "L"])]
    nodes = [helper.make_node("Conv", ["latent", "mix"], ["mixed"], pads=[3, 3])]
    if takes_speaker:
        inputs.append(helper.make_tensor_value_info("speaker", onnx.TensorProto.FLOAT, ["B", 8, 1]))
        nodes.append(helper.make_node("Add", ["mixed", "speaker"], ["voiced"]))
    if is_noisy:
        nodes.append(helper.make_node("RandomNormalLike", ["mixed"], ["noise"]))
        nodes.append(helper.make_node("Add", ["mixed", "noise"], ["noisy"]))
    nodes.append(helper.make_node("ConvTranspose", [nodes[-1].output[0], "up"], ["audio"], strides=[256]))
    output = helper.make_tensor_value_info("audio", onnx.TensorProto.FLOAT, ["B", 1, "T"])
    constants = [numpy_helper.from_array(value.astype("f4"), name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "vocoder", inputs, [output], constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def latent(length, seed=0):
    """Multiples of 1/32, which every float type holds."""
    return np.random.default_rng(seed).integers(-64, 64, (1, 8, length)).astype("f4") / 32


def command(*words):
    return subprocess.run(
        [Path(sys.executable).with_name("engine-build"), *map(str, words)], check=False, capture_output=True, text=True
    )


def python(code, *words, **options):
    ran = subprocess.run(
        [sys.executable, "-c", code, *map(str, words)],
        check=False,
        capture_output=True,
        text=True,
        timeout=300,
        **options,
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def read_wav(path):
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(-1), "<i2").reshape(-1, file.getnchannels())


def write_wav(path, pcm, rate):
    path.parent.mkdir(parents=True, exist_ok=True)
    with wave.open(str(path), "wb") as file:
        file.setparams((pcm.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(pcm.astype("<i2").tobytes())


def assert_within_a_step(found, wanted):
    assert found.shape == wanted.shape and found.dtype == wanted.dtype
    assert np.abs(found.astype(int) - wanted).max() <= 1


def built_vocoder(folder, takes_speaker=False, is_noisy=False, **options):
    model = save_vocoder(folder / "vocoder.onnx", takes_speaker, is_noisy)
    assert engine_build.build(model, out=folder / "built", sample_rate=24000, **QUICKLY, **options).passed
    return folder / "built"


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    return built_vocoder(tmp_path_factory.mktemp("vocoder"), max_batch=8, ceiling_input=True)


@pytest.fixture(scope="session")
def voiced(tmp_path_factory):
    return built_vocoder(tmp_path_factory.mktemp("voiced"), takes_speaker=True, format="s24")


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo")
    assert engine_build.build(variant="demo", out=out, case="tone-over/1", **QUICKLY).passed
    return out


@pytest.fixture
def decoder(built):
    return engine_build.Decoder(built)
