"""The path of a CUDA tensor, on the doubles of the driver and of TensorRT, which are **not a GPU**.

`audio-tests/runtime` runs this, in a folder of the doubles' plans. PyTorch is a double here too.
"""

import ctypes
import math
import os
import sys
from types import SimpleNamespace

import numpy as np

import engine_build

cuda, word = ctypes.CDLL(os.environ["DOUBLES_LIBRARY"]), ctypes.c_uint64
context, stream = word(), word()
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == cuda.cuCtxPushCurrent_v2(context) == 0
assert cuda.cuStreamCreate(ctypes.byref(stream), 1) == 0
KEPT = []


class Tensor:
    """Memory on the device. A view or a narrowing is applied when it is read."""

    device = "cuda:0"

    def __init__(self, shape, dtype, values=None):
        self.shape, self.dtype, self.address, self.views = tuple(shape), np.dtype(dtype), word(), []
        self.size, self.values = word(self.numel() * self.element_size()), values
        assert cuda.cuMemAlloc_v2(ctypes.byref(self.address), self.size) == 0
        if values is not None:
            # It is only queued, so a reader must follow the stream.
            KEPT.append(np.ascontiguousarray(values))
            assert cuda.cuMemcpyHtoDAsync_v2(self.address, word(KEPT[-1].ctypes.data), self.size, stream) == 0

    def __dlpack_device__(self):
        return 2, 0

    def changed(self, change):
        if self.values is None:
            self.views.append(change)
            return self
        return on_device(change(self.values))

    def cpu(self):
        values = np.empty(self.shape, self.dtype)
        assert cuda.cuMemcpyDtoHAsync_v2(word(values.ctypes.data), self.address, self.size, stream) == 0
        assert cuda.cuStreamSynchronize(stream) == 0
        for view in self.views:
            values = view(values)
        return values

    def to(self, dtype):
        return self if dtype == self.dtype else self.changed(lambda values: values.astype(dtype))

    def squeeze(self, axis):
        return self.changed(lambda values: values[0] if len(values) == 1 else values)

    def reshape(self, *shape):
        return self.changed(lambda values: values.reshape(shape))

    def transpose(self, *axes):
        return self.changed(lambda values: values.swapaxes(*axes))

    def detach(self):
        return self

    contiguous = detach

    def is_floating_point(self):
        return self.dtype.kind == "f"

    def data_ptr(self):
        return self.address.value

    def numel(self):
        return math.prod(self.shape)

    def element_size(self):
        return self.dtype.itemsize


def on_device(values):
    return Tensor(values.shape, values.dtype, values)


sys.modules["torch"] = SimpleNamespace(
    Tensor=Tensor,
    empty=lambda shape, dtype, device: Tensor(shape, dtype),
    from_numpy=lambda values: SimpleNamespace(to=lambda device: on_device(values)),
    cuda=SimpleNamespace(current_stream=lambda device: SimpleNamespace(cuda_stream=stream.value)),
    **{name: np.dtype(name) for name in ("float32", "int16", "int32", "int64")},
)


def counts():
    return [cuda.doubles_get(name) for name in (b"waits", b"host copies")]


decoder, encoder = engine_build.Decoder("plain"), engine_build.Encoder("plain")
assert decoder.runs_engine and encoder.runs_engine
audio = np.random.default_rng(0).normal(0, 0.7, (2, 40 * 256, 2)).astype("f4")
latents = encoder.encode(audio)
assert np.array_equal(encoder.encode(on_device(audio)).cpu(), latents)
for z in (latents, latents[0], latents[:1].astype("f2")):
    found, wanted = decoder.decode(on_device(z)).cpu(), decoder.decode(z)
    assert found.dtype == np.int16 and np.array_equal(found, wanted) and wanted.max() == 32013

decoder.decode(on_device(latents))
tensor = on_device(latents)
before = counts()
result = decoder.decode(tensor)
assert counts() == before, "the host waited or copied"
assert np.array_equal(result.cpu(), decoder.decode(latents))

try:
    decoder.decode(on_device(latents[:, :7]))
    sys.exit("a wrong shape was taken")
except ValueError as error:
    assert "takes 512 channels, found 7" in str(error)

chunks = decoder.stream()
pieces = [chunks.push(on_device(latents[0])).cpu(), chunks.flush().cpu()]
assert np.abs(np.concatenate(pieces).astype(int) - decoder.decode(latents[0])).max() <= 1


def captured(work):
    """A graph of what `work` queues. Its result gets memory beforehand, as PyTorch's pool gives it."""
    result, graph, ready = Tensor((1, 40 * 256, 2), "i4"), word(), word()
    empty, sys.modules["torch"].empty = sys.modules["torch"].empty, lambda *_, **__: result
    assert cuda.cuStreamBeginCapture_v2(stream, 0) == 0
    try:
        work()
    finally:
        assert cuda.cuStreamEndCapture(stream, ctypes.byref(graph)) == 0
        sys.modules["torch"].empty = empty
    assert cuda.cuGraphInstantiateWithFlags(ctypes.byref(ready), graph, word(0)) == 0
    return ready, result


fresh, tensor = engine_build.Decoder("plain"), on_device(latents[0])
try:
    captured(lambda: fresh.decode(tensor))
    sys.exit("a decoder was captured with no warm-up")
except ValueError as error:
    assert "warm up" in str(error)
fresh.warm_up()
graph, result = captured(lambda: fresh.decode(tensor))
fresh = None
assert cuda.cuMemcpyHtoDAsync_v2(tensor.address, word(latents[1].ctypes.data), tensor.size, stream) == 0
assert cuda.cuGraphLaunch(graph, stream) == 0
assert np.array_equal(result.cpu(), decoder.decode(latents[1]))

cuda.doubles_set(b"lose in", ctypes.c_int64(1))
for work in (lambda: decoder.decode_each([latents[0]] * 2), lambda: chunks.push(latents[0]), encoder.warm_up):
    try:
        work()
        sys.exit("a lost GPU was used")
    except engine_build.DeviceLost as error:
        assert "restart the process" in str(error)
