"""A real Triton server, on the CPU and on loopback."""

import importlib.util
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from conftest import assert_within_a_step, command, latent, on_doubles

import engine_build

pytestmark = pytest.mark.nightly


@pytest.fixture(scope="module")
def server(built, voiced, tmp_path_factory):
    folder = tmp_path_factory.mktemp("triton")
    for source, repository in ((built, "models"), (voiced, "others")):
        assert command("export", source, "--triton", folder / repository).returncode == 0
    (folder / "others/vocoder").rename(folder / "models/voiced")
    with serving(folder) as client:
        yield client


@contextmanager
def serving(folder):
    from tritonclient.grpc import InferenceServerClient, InferenceServerException

    # NVIDIA's wheel holds the server, with a stub of the Python back end for each Python.
    home = Path(importlib.util.find_spec("pytriton").origin).parent / "tritonserver"
    backend = shutil.copytree(home / "backends/python", folder / "backends/python")
    stub = home / "python_backend_stubs" / sysconfig.get_python_version() / "triton_python_backend_stub"
    Path(shutil.copy(stub, backend)).chmod(0o755)
    packages = sysconfig.get_path("purelib")
    paths = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": packages,
        "LD_LIBRARY_PATH": f"{packages}/nvidia_pytriton.libs:{os.environ.get('LD_LIBRARY_PATH', packages)}",
    }
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = "--model-repository=models --backend-directory=backends --allow-http=false --allow-metrics=false"
    address = ["--grpc-address=127.0.0.1", f"--grpc-port={port}", "--exit-timeout-secs=1"]
    process = subprocess.Popen(
        [home / "bin/tritonserver", *options.split(), *address], cwd=folder, env=os.environ | paths
    )
    try:
        client = InferenceServerClient(f"127.0.0.1:{port}", channel_args=[("grpc.enable_http_proxy", 0)])
        for _ in range(600):
            assert process.poll() is None
            try:
                if client.is_server_ready():
                    break
            except InferenceServerException:
                time.sleep(0.1)
        yield client
    finally:
        process.terminate()
        process.wait(60)


def infer(client, model, inputs, **sequence):
    from tritonclient.grpc import InferInput

    tensors = [
        InferInput(name, value.shape, "FP32").set_data_from_numpy(value.astype("f4")) for name, value in inputs.items()
    ]
    return client.infer(model, tensors, **sequence).as_numpy("audio")


def shares_calls(client, model):
    counts = client.get_inference_statistics(model).model_stats[0]
    return counts.execution_count < counts.inference_count


def test_whole_requests_are_batched_and_each_gets_its_own_audio(server, built):
    signals = [latent(300 + 20 * (seed % 3), seed) for seed in range(32)]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda z: infer(server, "vocoder", {"latent": z}), signals))
    decoder = engine_build.Decoder(built)
    for z, audio in zip(signals, answers, strict=True):
        assert_within_a_step(audio[0], decoder.decode(z))
    assert shares_calls(server, "vocoder")
    both = np.concatenate([latent(9, 1), latent(9, 2)])
    assert_within_a_step(infer(server, "vocoder", {"latent": both}), decoder.decode(both))


def test_several_inputs_are_served(server, voiced):
    inputs = {"latent": latent(30), "speaker": np.ones((1, 8, 1))}
    assert np.array_equal(infer(server, "voiced", inputs)[0], engine_build.Decoder(voiced).decode(inputs))


def test_eight_streams_each_equal_one_call_beside_bad_requests(server, built):
    from tritonclient.grpc import InferenceServerException

    def push(number, chunk, is_first=False, is_last=False):
        flags = {"sequence_id": number, "sequence_start": is_first, "sequence_end": is_last}
        return infer(server, "vocoder_stream", {"latent": chunk}, **flags)[0]

    def stream(number):
        chunks, pieces = np.split(latent(240, number), 60, axis=2), []
        # Odd streams end with a request that holds nothing.
        for at, chunk in enumerate(chunks + [latent(0)] * (number % 2)):
            pieces.append(push(number, chunk, at == 0, at == 59 + number % 2))
            if at == 5 * number:
                with pytest.raises(InferenceServerException, match="NaN"):
                    push(number, chunk * np.nan)
        return np.concatenate(pieces)

    def misbehave():
        for number in range(100, 130):
            with pytest.raises(InferenceServerException, match="overflow"):
                push(number, np.full((1, 8, 12), 3e38), True, True)
        with pytest.raises(InferenceServerException, match="shape"):
            push(200, np.zeros((1, 5, 4)), True)

    with ThreadPoolExecutor(9) as pool:
        bad, streams = pool.submit(misbehave), list(pool.map(stream, range(1, 9)))
    bad.result()
    decoder = engine_build.Decoder(built, no_chunking=True)
    for number, audio in enumerate(streams, 1):
        assert_within_a_step(audio, decoder.decode(latent(240, number)))
    assert shares_calls(server, "vocoder_stream")


@on_doubles
def test_a_server_is_warm_when_it_is_ready_and_not_ready_once_its_gpu_is_lost(tmp_path, monkeypatch):
    from tritonclient.grpc import InferenceServerException

    def is_ready():
        try:
            return client.is_server_ready()
        except InferenceServerException:
            return False

    assert command("export", "plain", "--triton", tmp_path / "models").returncode == 0
    for kernels in tmp_path.rglob("*.kernels"):
        kernels.unlink()
    monkeypatch.setenv("DOUBLES_LOSE_ONCE", str(tmp_path / "fault"))
    with serving(tmp_path) as client:
        [kernels], z = (tmp_path / "models/small").rglob("*.kernels"), np.ones((1, 512, 99))
        compiled = kernels.read_bytes()
        infer(client, "small", {"latent": z})
        assert kernels.read_bytes() == compiled and is_ready()
        (tmp_path / "fault").touch()
        with pytest.raises(InferenceServerException, match="restart the process"):
            infer(client, "small", {"latent": z})
        assert not all(time.sleep(0.1) or is_ready() for _ in range(100))
