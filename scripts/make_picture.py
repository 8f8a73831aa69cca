#!/usr/bin/env python3
"""Draw the README's picture: one overshoot, as the clip and as the limiter leave it.

usage: make_picture.py docs/clip-and-limiter.svg      (needs numpy)
"""

import sys
from pathlib import Path

import numpy as np

from make_vectors import limit

FRAMES, PANEL, GAP, MIDDLE, FULL_SCALE = 1400, 380, 20, 128, 52


def overshoot() -> np.ndarray:
    t = np.arange(FRAMES)
    swell = 0.55 + 1.15 * np.exp(-(((t - FRAMES / 2) / 230) ** 2))
    return swell * np.sin(2 * np.pi * (t - FRAMES / 2 + 45) / 180)


def curve(audio: np.ndarray, colour: str, width: float) -> str:
    points = " ".join(f"{at * PANEL / FRAMES:.1f},{MIDDLE - FULL_SCALE * audio[at]:.1f}" for at in range(0, FRAMES, 4))
    return f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def panel(number: int, title: str, raw: np.ndarray, result: np.ndarray, colour: str) -> str:
    bounds = "".join(f"M0 {MIDDLE + side * FULL_SCALE}h{PANEL}" for side in (-1, 1))
    return f"""<g transform="translate({GAP + number * (PANEL + GAP)})">
<text y="24" font-weight="600" fill="{colour}">{title}</text>
<path d="{bounds}" stroke="#59636e" stroke-dasharray="4 4"/>
<text y="{MIDDLE - FULL_SCALE - 6}" font-size="13" fill="#59636e">full scale</text>
{curve(raw, "#b6bec8", 1.2)}
{curve(result, colour, 2.2)}
</g>"""


if __name__ == "__main__":
    raw, width = overshoot(), 2 * PANEL + 3 * GAP
    limited = limit(raw[None], 0.977, true_peak=False, rate=44100)[0]
    Path(sys.argv[1]).write_text(f"""\
<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} 225" font-family="sans-serif" font-size="16">
<rect width="100%" height="100%" rx="8" fill="#fff"/>
{panel(0, "Clipped: the peaks are cut flat", raw, raw.clip(-1, 1), "#c45500")}
{panel(1, "Limited: the wave keeps its shape", raw, limited, "#0b63ce")}
</svg>
""")
