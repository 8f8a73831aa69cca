import ctypes
import multiprocessing
import pickle
import threading
from concurrent.futures import ProcessPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from conftest import assert_within_a_step, built_vocoder, command, latent, python, read_wav, write_wav

import engine_build


class Bfloat16:
    """A DLPack producer that is not NumPy: the upper halves of float32 values, with their strides."""

    def __init__(self, values):
        self.halves = values.view("u2")[..., 1::2]

    def __dlpack__(self):
        capsule, pointer = self.halves.__dlpack__(), ctypes.pythonapi.PyCapsule_GetPointer
        pointer.restype, pointer.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
        ctypes.c_uint8.from_address(pointer(capsule, b"dltensor") + 20).value = 4
        return capsule


FORMS = {
    "no batch": lambda z: z[0],
    "float16": lambda z: z.astype("f2"),
    "float64": lambda z: z.astype("f8"),
    "bfloat16": lambda z: z.astype(ml_dtypes.bfloat16),
    "bfloat16 by DLPack": Bfloat16,
    "big-endian": lambda z: z.astype(">f4"),
    "Fortran": np.asfortranarray,
    "negative strides": lambda z: z[:, ::-1, ::-1].copy()[:, ::-1, ::-1],
    "read-only": lambda z: np.frombuffer(z.tobytes(), "f4").reshape(z.shape),
    "unaligned": lambda z: np.frombuffer(bytearray(b"." + z.tobytes()), "f4", offset=1).reshape(z.shape),
    "buffer": memoryview,
    "dict": lambda z: {"latent": z},
}


def test_the_pcm_is_the_command_lines(decoder, built, tmp_path):
    np.save(tmp_path / "z.npy", latent(700))
    assert command("decode", tmp_path / "z.npy", tmp_path / "a.wav", "--engines", built).returncode == 0
    pcm = decoder.decode(latent(700))
    assert pcm.dtype == np.int16 and np.array_equal(pcm, read_wav(tmp_path / "a.wav")) and pcm.max() == 32013
    assert decoder.decode_file(tmp_path / "z.npy", tmp_path / "b.wav") == [tmp_path / "b.wav"]
    assert np.array_equal(pcm, read_wav(tmp_path / "b.wav"))


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_a_latent_gives_the_same_audio(decoder, form):
    assert np.array_equal(decoder.decode(FORMS[form](latent(30))), decoder.decode(latent(30)))


def test_tensors_of_pytorch_are_taken(decoder):
    torch = pytest.importorskip("torch")
    tensor = torch.from_numpy(latent(30))
    for form in (tensor.bfloat16(), tensor.half(), tensor.mT.contiguous().mT, tensor.clone().requires_grad_()):
        assert np.array_equal(decoder.decode(form), decoder.decode(latent(30)))


@pytest.mark.parametrize(
    ("wrong", "kind", "words"),
    [
        (np.zeros((1, 9, 30)), ValueError, r"\[8, L\], found \[1, 9, 30\]"),
        (np.zeros((30, 8)), ValueError, "swapped"),
        (np.zeros((8, 0)), ValueError, "empty"),
        (np.float32(1), ValueError, r"found \[\]"),
        (np.full((8, 3), np.nan), ValueError, "NaN"),
        (np.zeros((8, 3), int), ValueError, "expected floats, found int64"),
        (np.zeros((8, 3), complex), TypeError, "found complex128"),
        ([[0.0]], TypeError, "expected an array, found list"),
        ("z.npy", TypeError, "found str"),
        ({}, ValueError, "expected one array"),
        (np.full((8, 9), 3e38), engine_build.Error, "overflow"),
    ],
)
def test_a_wrong_latent_is_explained_and_the_decoder_goes_on(decoder, wrong, kind, words):
    before = decoder.decode(latent(5))
    with pytest.raises(kind, match=words):
        decoder.decode(wrong)
    assert np.array_equal(decoder.decode(latent(5)), before)


def test_a_batch_keeps_its_axis(decoder):
    both = decoder.decode(np.concatenate([latent(9, 1), latent(9, 2)]))
    assert both.shape == (2, 9 * 256, 1) and np.array_equal(both[1], decoder.decode(latent(9, 2)))


def test_several_inputs_go_in_a_dict_and_24_bits_come_whole(voiced):
    decoder, inputs = engine_build.Decoder(voiced), {"latent": latent(20), "speaker": np.ones((8, 1))}
    pcm, stream = decoder.decode(inputs), decoder.stream()
    assert pcm.dtype == np.int32 and abs(pcm.max() - 0.977 * 2**23) < 3
    assert np.abs(np.concatenate([stream.push(inputs), stream.flush()]) - pcm).max() < 16
    with pytest.raises(ValueError, match="speaker"):
        decoder.decode(latent(20))


def test_a_streams_pieces_are_the_whole_audio(decoder):
    stream, z = decoder.stream(), latent(300)
    for _ in range(2):
        pieces = [stream.push(chunk) for chunk in np.split(z, [1, 2, 50, 53], axis=2)]
        assert pieces[0].shape == (0, 1) and sum(map(len, pieces)) == 300 * 256 - decoder.latency
        assert_within_a_step(np.concatenate([*pieces, stream.flush()]), decoder.decode(z))


def test_a_bad_signal_harms_none_that_shares_its_call(decoder):
    signals = [latent(40, 1), np.full((8, 40), 3e38), np.zeros((3, 40)), "text", latent(40, 2)]
    outcomes = decoder.decode_each(signals)
    assert [type(outcome) for outcome in outcomes[1:4]] == [engine_build.Error, ValueError, TypeError]
    for at in (0, 4):
        assert_within_a_step(outcomes[at], decoder.decode(signals[at]))
    stream = decoder.stream()
    with pytest.raises(ValueError, match="only one chunk"):
        decoder.push_each([(stream, latent(1))] * 2)


def test_a_stream_that_fails_harms_none_that_shares_its_push(decoder):
    streams, z = [decoder.stream() for _ in range(20)], latent(40)
    pieces = []
    for at, chunk in enumerate(np.split(z, 4, axis=2)):
        bad = np.full((8, 10), 3e38) if at == 1 else chunk
        outcomes = decoder.push_each([(stream, bad if stream is streams[7] else chunk) for stream in streams])
        failed = [place for place, outcome in enumerate(outcomes) if isinstance(outcome, Exception)]
        assert failed == ([7] if at else [])
        pieces.append(outcomes[8])
    assert_within_a_step(np.concatenate([*pieces, streams[8].flush()]), decoder.decode(z))


def test_an_interrupted_push_never_leaves_a_gap(decoder):
    # A signal can also arrive just after `push` has returned, which only the caller can see.
    code = """
import signal, sys, numpy, engine_build
decoder, chunk = engine_build.Decoder(sys.argv[1]), numpy.ones((8, 800), "f4")
signal.signal(signal.SIGALRM, signal.default_int_handler)
outcomes = []
for _ in range(9):
    stream = decoder.stream()
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.001)
        while True:
            stream.push(chunk)
    except KeyboardInterrupt:
        pass
    try:
        stream.push(chunk)
    except engine_build.Error as error:
        outcomes.append("reset" in str(error))
print(sum(outcomes) > 4)
"""
    assert python(code, decoder.path) == "True\n"


def test_the_encoder_gives_the_command_lines_latents(demo, tmp_path):
    encoder, pcm = engine_build.Encoder(demo), np.random.default_rng(0).integers(-9000, 9000, (30000, 2), "i2")
    write_wav(tmp_path / "a.wav", pcm, encoder.sample_rate)
    assert command("encode", tmp_path / "a.wav", tmp_path / "z.npy", "--engines", demo).returncode == 0
    wanted = np.load(tmp_path / "z.npy")
    assert np.array_equal(encoder.encode(pcm), wanted)
    assert np.array_equal(encoder.encode(np.stack([0 * pcm, pcm]) / 32768)[1:], wanted)
    for wrong, words in ((pcm.T, "swapped"), (pcm[:0], "no audio"), (pcm[:, 0], r"\[frames, 2\]")):
        with pytest.raises(ValueError, match=words):
            encoder.encode(wrong)


def test_another_thread_runs_during_a_decode(decoder):
    # With so long an interval, the other thread gets the GIL only if the call gives it up.
    code = """
import sys, threading, numpy, engine_build
decoder, z, go, seen = engine_build.Decoder(sys.argv[1]), numpy.ones((8, 20000), "f4"), threading.Event(), []
sys.setswitchinterval(1e5)
threading.Thread(target=lambda: (go.wait(), seen.append(phase))).start()
phase = "during"
go.set()
decoder.decode(z)
phase = "after"
print(seen)
"""
    assert python(code, decoder.path) == "['during']\n"


def test_threads_share_a_decoder(decoder):
    results = {}
    threads = [
        threading.Thread(target=lambda n=n: results.update({n: decoder.decode(latent(99, n))})) for n in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert all(np.array_equal(results[n], decoder.decode(latent(99, n))) for n in range(4))


def test_ctrl_c_stops_a_long_decode_and_spares_the_decoder(decoder, tmp_path):
    code = """
import os, signal, sys, threading, time, numpy, engine_build
decoder = engine_build.Decoder(sys.argv[1])
numpy.save("z.npy", numpy.ones((8, 3_000_000), "f2"))
def interrupt():
    while len(os.listdir()) < 2:
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGINT)
threading.Thread(target=interrupt).start()
try:
    decoder.decode_file("z.npy", "long.wav")
except KeyboardInterrupt:
    print(os.listdir(), decoder.decode(numpy.ones((8, 2))).shape)
"""
    assert python(code, decoder.path, cwd=tmp_path) == "['z.npy'] (512, 1)\n"


def test_a_pickled_decoder_opens_elsewhere_with_its_options(built, monkeypatch):
    monkeypatch.chdir(built.parent)
    decoder = engine_build.Decoder("built", backend="cpu", ceiling="-6dB")
    monkeypatch.chdir("/")
    assert len(pickle.dumps(decoder)) < 500
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pcm = pool.submit(decoder.decode, latent(20)).result()
    assert np.array_equal(pcm, decoder.decode(latent(20))) and pcm.max() == 16422


def test_use_after_a_fork_is_refused(decoder):
    code = """
import os, sys, numpy, engine_build
decoder = engine_build.Decoder(sys.argv[1])
stream = decoder.stream()
if os.fork() == 0:
    for use in (lambda: decoder.decode(numpy.ones((8, 2))), stream.flush, lambda: engine_build.Decoder(sys.argv[1])):
        try:
            use()
        except engine_build.Error as error:
            print("spawn" in str(error), end=" ")
    del decoder, stream, use
    print(len(engine_build.limit(numpy.ones(9), 8000)), end=" ")
else:
    print(os.wait()[1], len(decoder.decode(numpy.ones((8, 2)))))
"""
    assert python(code, decoder.path) == "True True True 9 0 512\n"


def test_a_folder_that_cannot_run_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError):
        engine_build.Decoder(tmp_path / "nothing")
    with pytest.raises(engine_build.Error, match="no plan"):
        engine_build.Decoder(tmp_path)


def test_a_seed_makes_noise_repeatable_in_shared_calls_too(tmp_path):
    folder, signals = built_vocoder(tmp_path, is_noisy=True, max_batch=2), [latent(300), latent(300, seed=1)]
    first, second = engine_build.Decoder(folder).decode_each([signals[0]] * 2)
    assert not np.array_equal(first, second)
    together = engine_build.Decoder(folder, seed=0).decode_each(signals)
    for signal, audio in zip(signals, together, strict=True):
        assert_within_a_step(audio, engine_build.Decoder(folder, seed=0, no_chunking=True).decode(signal))
