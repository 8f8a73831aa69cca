"""The example, on a local cluster of two nodes."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from conftest import ROOT, on_doubles, write_wav

import engine_build

pytestmark = pytest.mark.nightly
FILES = 40


@pytest.fixture
def cluster(monkeypatch):
    # Ray then keeps to loopback, and reports no usage.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}
    nodes = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
    try:
        nodes.add_node(**node)
        monkeypatch.setenv("RAY_ADDRESS", nodes.address)
        yield nodes
    finally:
        nodes.shutdown()


def start(*words):
    line = [sys.executable, ROOT / "examples/ray_folder.py", *words]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def kill_a_worker_that_is_writing(folder, job):
    import psutil

    while job.poll() is None:
        for process in psutil.Process().children(recursive=True):
            try:
                paths = [file.path for file in process.open_files()] if "MapWorker" in process.name() else []
            except psutil.NoSuchProcess:
                continue
            if any(path.startswith(str(folder)) for path in paths) and len(list(folder.rglob("*.wav"))) > 3:
                return os.kill(process.pid, signal.SIGKILL)
        time.sleep(0.005)
    pytest.fail(f"no worker was caught writing:\n{job.stdout.read()}")


def test_no_file_is_lost_to_a_killed_worker_or_a_bad_file(cluster, demo, tmp_path):
    audio, latents, wavs, random = tmp_path / "audio", tmp_path / "latents", tmp_path / "wavs", np.random.default_rng(0)
    names = [f"{number % 3}/take {number}.wav" for number in range(FILES)]
    for name in names:
        write_wav(audio / name, random.integers(-30000, 30000, (20 * 44100, 2)), 44100)
    (audio / "bad.wav").write_text("no audio")

    job = start("encode", audio, latents, "--engines", demo)
    said = job.communicate(timeout=900)[0]
    assert job.returncode == 1 and f"{FILES} files done, 1 bad" in said and "bad.wav: cannot read" in said, said

    job = start("decode", latents, wavs, "--engines", demo)
    kill_a_worker_that_is_writing(wavs, job)
    said = job.communicate(timeout=900)[0]
    assert job.returncode == 0 and f"{FILES} files done, 0 bad" in said, said

    encoder, decoder = engine_build.Encoder(demo), engine_build.Decoder(demo)
    for name in names:
        encoder.encode_file(audio / name, tmp_path / "one.npy")
        decoder.decode_file(tmp_path / "one.npy", tmp_path / "one.wav")
        assert (latents / f"{name}.npy").read_bytes() == (tmp_path / "one.npy").read_bytes()
        assert (wavs / f"{name}.npy.wav").read_bytes() == (tmp_path / "one.wav").read_bytes()
    assert len(list(wavs.rglob("*.wav"))) == FILES

    (wavs / f"{names[7]}.npy.wav").unlink()
    np.save(latents / "batch.npy", np.concatenate([np.load(tmp_path / "one.npy")] * 2))
    for count in (2, 0):
        said = start("decode", latents, wavs, "--engines", demo).communicate(timeout=900)[0]
        assert f"{count} files done, 0 bad" in said and (wavs / "batch.npy-1.wav").exists(), said


@pytest.fixture
def fault(tmp_path, monkeypatch):
    monkeypatch.setenv("DOUBLES_LOSE_ONCE", str(tmp_path / "fault"))
    (tmp_path / "fault").touch()
    return tmp_path / "fault"


@on_doubles
def test_an_actor_that_loses_its_gpu_is_replaced_and_no_file_is_blamed(fault, cluster, tmp_path):
    (tmp_path / "latents").mkdir()
    for number in range(6):
        np.save(tmp_path / f"latents/{number}.npy", np.full((1, 512, 40), 0.5, "f4"))
    job = start("decode", tmp_path / "latents", tmp_path / "wavs", "--engines", "plain")
    said = job.communicate(timeout=900)[0]
    assert job.returncode == 0 and "6 files done, 0 bad" in said and not fault.exists(), said
    assert len(list((tmp_path / "wavs").glob("*.wav"))) == 6
