#!/usr/bin/env python3
"""Export three convolutional decoders at their published widths, with seeded random weights.

They have the layers of HiFi-GAN (as SpeechT5 has it), DAC at 44 kHz and Oobleck, and are for benchmarks.
They say nothing about audio quality.

    make_decoders.py OUT_DIR    # hifigan.onnx, dac.onnx and oobleck.onnx, about 600 MB

Needs torch and onnx.
"""

import argparse
import warnings
from functools import partial
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn


def conv(inputs: int, outputs: int, taps: int, dilation: int = 1, bias: bool = True) -> nn.Module:
    return nn.Conv1d(inputs, outputs, taps, dilation=dilation, padding=dilation * (taps // 2), bias=bias)


def upsampling(inputs: int, outputs: int, stride: int) -> nn.Module:
    return nn.ConvTranspose1d(inputs, outputs, 2 * stride, stride, padding=stride // 2)


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Mean(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        first, *others = (branch(x) for branch in self)
        return sum(others, first) / len(self)


class Snake(nn.Module):
    """With the two reshapes that change nothing, which the published code has too."""

    def __init__(self, channels: int, logarithmic: bool) -> None:
        super().__init__()
        self.logarithmic = logarithmic
        # Values far above 1 would magnify rounding in every layer, until no two runs agree.
        rate, depth = 0.5 + torch.rand(2, 1, channels, 1)
        self.rate, self.depth = (nn.Parameter(one.log() if logarithmic else one) for one in (rate, depth))

    def forward(self, x: Tensor) -> Tensor:
        rate, depth = (self.rate.exp(), self.depth.exp()) if self.logarithmic else (self.rate, self.depth)
        rows = x.reshape(x.shape[0], x.shape[1], -1)
        return (rows + depth * torch.sin(rate * rows) ** 2).reshape(x.shape)


class Codebooks(nn.Module):
    def __init__(self, count: int, entries: int, width: int, outputs: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(entries, width) for _ in range(count))
        self.spreads = nn.ModuleList(conv(width, outputs, 1) for _ in range(count))

    def forward(self, codes: Tensor) -> Tensor:
        books = enumerate(zip(self.tables, self.spreads, strict=True))
        first, *others = (spread(table(codes[:, at]).transpose(1, 2)) for at, (table, spread) in books)
        return sum(others, first)


def hifigan() -> nn.Module:
    def unit(width: int, taps: int, dilation: int) -> nn.Module:
        return Residual(
            nn.LeakyReLU(0.1), conv(width, width, taps, dilation), nn.LeakyReLU(0.1), conv(width, width, taps)
        )

    layers = [conv(80, 512, 7)]
    for wide, width in pairwise((512, 256, 128, 64, 32)):
        branches = (nn.Sequential(*(unit(width, taps, dilation) for dilation in (1, 3, 5))) for taps in (3, 7, 11))
        layers += [nn.LeakyReLU(0.1), upsampling(wide, width, 4), Mean(branches)]
    return nn.Sequential(*layers, nn.LeakyReLU(), conv(32, 1, 7), nn.Tanh())


def snake_trunk(latent: int, widths: tuple[int, ...], strides: tuple[int, ...], logarithmic: bool) -> list[nn.Module]:
    snake = partial(Snake, logarithmic=logarithmic)
    layers = [conv(latent, widths[0], 7)]
    for (wide, width), stride in zip(pairwise(widths), strides, strict=True):
        layers += [snake(wide), upsampling(wide, width, stride)]
        for dilation in (1, 3, 9):
            layers.append(Residual(snake(width), conv(width, width, 7, dilation), snake(width), conv(width, width, 1)))
    return [*layers, snake(widths[-1])]


def dac() -> nn.Module:
    trunk = snake_trunk(1024, (1536, 768, 384, 192, 96), (8, 8, 4, 2), logarithmic=False)
    return nn.Sequential(Codebooks(9, 1024, 8, 1024), *trunk, conv(96, 1, 7), nn.Tanh())


def oobleck() -> nn.Module:
    trunk = snake_trunk(64, (2048, 1024, 512, 256, 128, 128), (8, 8, 4, 4, 2), logarithmic=True)
    return nn.Sequential(*trunk, conv(128, 2, 7, bias=False))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    out.mkdir(parents=True, exist_ok=True)
    warnings.filterwarnings("ignore")
    torch.manual_seed(1)
    for make, latent in (
        (hifigan, torch.randn(1, 80, 4)),
        (dac, torch.randint(1024, (1, 9, 4))),
        (oobleck, torch.randn(1, 64, 4)),
    ):
        torch.onnx.export(
            make().eval(), (latent,), str(out / f"{make.__name__}.onnx"), input_names=["latent"], output_names=["audio"],
            dynamic_axes={"latent": {2: "latents"}, "audio": {2: "frames"}}, opset_version=17, dynamo=False,
        )  # fmt: skip


if __name__ == "__main__":
    main()
