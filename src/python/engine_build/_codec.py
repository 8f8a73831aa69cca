"""Decoders, their streams, and encoders."""

import os
import pathlib
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from . import _native
from ._arrays import (
    Array,
    Latent,
    all_on_host,
    as_tensor,
    audio_layout,
    by_name,
    device_of,
    is_cuda,
    on_host,
    queued,
    sent_to,
    torch,
)
from ._commands import Option, Path, keywords

SAMPLE_TYPES = {"s16": "int16", "s24": "int32", "f32": "float32"}


class _Opened:
    """It is pickled as its folder and its options."""

    def __init__(self, path: Path, options: Mapping[str, Option], facts: Mapping[str, Any]) -> None:
        self.path, self._options = pathlib.Path(path).absolute(), dict(options)
        self.sample_rate: int = facts["sample_rate"]
        self.channels: int = facts["channels"]
        self.runs_engine: bool = facts["runs_engine"]
        self.fallback_reason: str | None = facts["fallback_reason"]

    def __reduce__(self) -> tuple[Any, ...]:
        reopen: Callable[..., _Opened] = type(self)
        return partial(reopen, **self._options), (self.path,)

    def __repr__(self) -> str:
        words = [repr(str(self.path)), *(f"{name}={value!r}" for name, value in self._options.items())]
        return f"{type(self).__name__}({', '.join(words)})"


class Decoder(_Opened):
    """The decoder of an output folder, a plan or a grafted graph. Threads that share one take turns."""

    def __init__(self, path: Path, *, ceiling: float | str | None = None, **options: Option) -> None:
        self._native = _native.Decoder(os.fspath(path), keywords(options))
        super().__init__(path, options, self._native.facts)
        self.dtype = np.dtype(SAMPLE_TYPES[self._native.format])
        if ceiling is not None:
            self.set_ceiling(ceiling)

    @property
    def latency(self) -> int:
        """The frames that a stream holds back."""
        return self._native.latency()

    def warm_up(self, *lengths: int) -> None:
        """Compile and capture the windows of every long signal, and the calls for these lengths in latents."""
        self._native.warm_up(list(lengths))

    def set_ceiling(self, ceiling: float | str) -> None:
        """Set the ceiling of the calls that follow, for a decoder that was built with `ceiling_input`."""
        self._native.set_ceiling(str(ceiling))
        self._options["ceiling"] = ceiling

    def decode(self, latent: Latent) -> Array:
        """Turn a latent of any length into `[frames, channels]`. A batch of several keeps its axis.

        The latent has the axes of the model's input. A model with several inputs takes a dict.
        """
        first, *others = [*by_name(latent).values()] or [None]
        if not others and is_cuda(first):
            signal = as_tensor(first)
            if call := self._native.device_call(list(signal.shape), signal.is_floating_point()):
                audio = queued(self._native.queue, signal, call)
                return audio.to(getattr(torch(), self.dtype.name)).squeeze(0)
        batch = self._native.decode(all_on_host(latent))
        return sent_to(device_of(latent), batch[0] if len(batch) == 1 else np.stack(batch))

    def decode_each(self, latents: Iterable[Latent]) -> list[Array | Exception]:
        """Decode several signals, which share calls where the engine has a batch.

        One that fails has its exception in its place, and harms no other.
        """
        latents = list(latents)
        if len(latents) < 2 or not self._native.shares_calls():
            return [_outcome(self.decode, latent) for latent in latents]
        return _apart(latents, lambda due: self._native.decode_each(list(due.values())))

    def decode_file(self, latents: Path, wav: Path) -> list[pathlib.Path]:
        """Decode a file in constant memory, as the command `decode` does, and return the WAVs."""
        return self._native.decode_file(os.fspath(latents), os.fspath(wav))

    def stream(self) -> "Stream":
        """Start a signal that arrives in chunks."""
        return Stream(self)

    def push_each(self, chunks: Iterable[tuple["Stream", Latent]]) -> list[Array | Exception]:
        """Give each stream its next chunk, in shared calls where the engine has a batch.

        A chunk that fails has its exception in its place, and harms no other stream.
        """
        chunks = list(chunks)
        if any(stream._decoder is not self for stream, _ in chunks):
            raise ValueError("a stream is another decoder's")
        streams = [stream for stream, _ in chunks]
        if len(set(streams)) < len(streams):
            raise ValueError("a stream can take only one chunk in a call")

        def push(due: dict[int, dict[str, Array]]) -> list[np.ndarray | Exception]:
            for at in due:
                streams[at]._device = device_of(chunks[at][1])
            return self._native.push([(streams[at]._native, arrays) for at, arrays in due.items()])

        try:
            return _apart([chunk for _, chunk in chunks], push)
        except BaseException:
            # An interruption may come after the chunks are taken, and their audio is then gone.
            for stream in streams:
                stream._native.fail()
            raise


class Stream:
    """One signal in chunks. Its pieces, joined with that of `flush`, are the audio of the whole."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder, self._native = decoder, decoder._native.stream()
        self._device: Any = None

    def push(self, chunk: Latent) -> Array:
        """Return the `[frames, channels]` that are now ready, which may be none."""
        return _raised(self._decoder.push_each([(self, chunk)])[0])

    def flush(self) -> Array:
        """End the signal, and return the rest of it. The next `push` starts a new one."""
        try:
            return sent_to(self._device, self._decoder._native.flush(self._native))
        except (ValueError, _native.Error):
            raise
        except BaseException:
            self._native.fail()
            raise


class Encoder(_Opened):
    """The encoder of an output folder, a plan or a graph."""

    def __init__(self, path: Path, **options: Option) -> None:
        self._native = _native.Encoder(os.fspath(path), keywords(options))
        super().__init__(path, options, self._native.facts)

    def warm_up(self, *frames: int) -> None:
        """Compile and capture the windows of every long signal, and the calls for audio of these lengths."""
        self._native.warm_up(list(frames))

    def encode(self, audio: Array) -> Array:
        """Turn `[frames, channels]` at `sample_rate`, or a batch of those, into `[batch, channels, length]`.

        The result is float32, or int64 for codes.
        """
        signal = as_tensor(audio) if is_cuda(audio) else on_host(audio)
        batch, frames = audio_layout(signal, self.channels, takes_batch=True)
        if batch * frames == 0:
            raise ValueError(f"there is no audio to encode in the shape {list(signal.shape)}")
        result_type = "int64" if self._native.emits_codes else "float32"
        if is_cuda(signal) and signal.is_floating_point() and (call := self._native.device_call(batch, frames)):
            planar = signal.reshape(batch, frames, self.channels).transpose(1, 2)
            return queued(self._native.queue, planar, call).to(getattr(torch(), result_type))
        latents = np.stack(self._native.encode(on_host(signal), batch))
        return sent_to(device_of(audio), latents.astype(result_type, copy=False))

    def encode_file(self, audio: Path, npy: Path, *, gain_db: float = 0.0, downmix: bool = False) -> None:
        """Encode an audio file of any rate in constant memory, as the command `encode` does."""
        self._native.encode_file(os.fspath(audio), os.fspath(npy), gain_db, downmix)


def _apart(
    latents: list[Latent], work: Callable[[dict[int, dict[str, Array]]], list[np.ndarray | Exception]]
) -> list[Array | Exception]:
    """`work` gets those that can be brought to the host, by their places, and gives an outcome for each."""
    outcomes = [_outcome(all_on_host, latent) for latent in latents]
    due = {at: arrays for at, arrays in enumerate(outcomes) if not isinstance(arrays, Exception)}
    for at, audio in zip(due, work(due), strict=True):
        outcomes[at] = audio if isinstance(audio, Exception) else sent_to(device_of(latents[at]), audio)
    return outcomes


def _outcome(work: Any, argument: Any) -> Any:
    try:
        return work(argument)
    except _native.DeviceLost:
        raise
    except (ValueError, TypeError, _native.Error) as error:
        return error


def _raised(outcome: Array | Exception) -> Array:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
