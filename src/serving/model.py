"""A model of Triton's Python back end, for the decoder in the folder `engines` beside it."""

import json
import os
import signal
import time
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import triton_python_backend_utils as triton

import engine_build

Outcome: TypeAlias = np.ndarray | Exception


def values(request: Any, name: str) -> np.ndarray:
    return triton.get_input_tensor_by_name(request, name).as_numpy()


def response(outcomes: list[Outcome]) -> Any:
    """For the entries of one request's batch."""
    for error in outcomes:
        if isinstance(error, Exception):
            is_the_requests = isinstance(error, (ValueError, TypeError))
            code = triton.TritonError.INVALID_ARG if is_the_requests else triton.TritonError.INTERNAL
            code = triton.TritonError.UNAVAILABLE if isinstance(error, engine_build.DeviceLost) else code
            return triton.InferenceResponse(error=triton.TritonError(str(error), code))
    return triton.InferenceResponse([triton.Tensor("audio", np.array(outcomes))])


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        config = json.loads(arguments["model_config"])
        is_on_a_gpu = arguments["model_instance_kind"] == "GPU"
        device = int(arguments["model_instance_device_id"]) if is_on_a_gpu else None
        self.decoder = engine_build.Decoder(Path(__file__).parent / "engines", device=device)
        self.inputs = [one["name"] for one in config["input"]]
        self.sequences = config.get("sequence_batching")
        # By sequence ID, with the time of the latest chunk.
        self.streams: dict[int | str, tuple[engine_build.Stream, float]] = {}
        if reason := self.decoder.fallback_reason:
            triton.Logger.log_warn(f"the decoder's graph runs on the CPU: {reason}")
        self.decoder.warm_up()
        self.is_lost = self.is_watched = False

    def is_ready(self) -> bool:
        """Newer servers ask this whenever a client asks whether the model is ready."""
        self.is_watched = True
        return not self.is_lost

    def execute(self, requests: list[Any]) -> list[Any]:
        try:
            return self.answer(requests)
        except engine_build.DeviceLost as error:
            if not self.is_lost:
                triton.Logger.log_error(str(error))
                if not self.is_watched:
                    # The server would go on saying that it is ready, so it is told to shut down.
                    os.kill(os.getppid(), signal.SIGTERM)
            self.is_lost = True
            return [response([error]) for _ in requests]

    def answer(self, requests: list[Any]) -> list[Any]:
        if self.sequences:
            return [response([outcome]) for outcome in self.push(requests)]
        batches = [self.entries(request) for request in requests]
        outcomes = iter(self.decoder.decode_each([latent for batch in batches for latent in batch]))
        return [response([next(outcomes) for _ in batch]) for batch in batches]

    def entries(self, request: Any) -> list[dict[str, np.ndarray]]:
        batch = zip(*(values(request, name) for name in self.inputs), strict=True)
        return [dict(zip(self.inputs, entry, strict=True)) for entry in batch]

    def push(self, requests: list[Any]) -> list[Outcome]:
        """Triton hands over at most one request of each sequence at a time."""
        now, streams = time.monotonic(), []
        for request in requests:
            key = request.correlation_id()
            if values(request, "START").item():
                self.streams[key] = self.decoder.stream(), now
            streams.append(self.streams.pop(key, (None, now))[0])
        self.forget_abandoned_streams(now)

        # A last request may hold no latents, and only end its stream.
        chunks = {at: (stream, self.entries(requests[at])[0]) for at, stream in enumerate(streams) if stream}
        due = {at: pair for at, pair in chunks.items() if all(array.size for array in pair[1].values())}
        pushed = dict(zip(due, self.decoder.push_each(list(due.values())), strict=True))
        nothing = np.empty((0, self.decoder.channels), self.decoder.dtype)
        return [self.settle(*pair, pushed.get(at, nothing)) for at, pair in enumerate(zip(requests, streams))]

    def settle(self, request: Any, stream: engine_build.Stream | None, piece: Outcome) -> Outcome:
        """Keeps a stream for its next chunk, or ends it."""
        if stream is None:
            return ValueError("the sequence has not started, or was idle for too long")
        if not values(request, "END").item():
            self.streams[request.correlation_id()] = stream, time.monotonic()
            return piece
        try:
            return piece if isinstance(piece, Exception) else np.concatenate([piece, stream.flush()])
        except engine_build.DeviceLost:
            raise
        except (ValueError, engine_build.Error) as error:
            return error

    def forget_abandoned_streams(self, now: float) -> None:
        """Triton drops an idle sequence without telling its model. A busy one may wait in the queue."""
        oldest = now - 10 * int(self.sequences["max_sequence_idle_microseconds"]) / 1e6
        while self.streams and self.streams[key := next(iter(self.streams))][1] < oldest:
            del self.streams[key]
