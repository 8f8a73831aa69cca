"""Build verified TensorRT engines from an ONNX audio decoder, and run them.

report = engine_build.build("vocoder.onnx", out="built", sample_rate=24000)
pcm = engine_build.Decoder("built").decode(latent)
"""

from ._codec import Decoder, Encoder, Stream
from ._commands import build, export, graft, verify
from ._limiter import Limiter, limit
from ._native import DeviceLost, Error, Report, __version__

__all__ = [
    "Decoder",
    "DeviceLost",
    "Encoder",
    "Error",
    "Limiter",
    "Report",
    "Stream",
    "__version__",
    "build",
    "export",
    "graft",
    "limit",
    "verify",
]
