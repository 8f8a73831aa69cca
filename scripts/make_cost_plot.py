#!/usr/bin/env python3
"""Draw the README's plot of a stream's cost against its chunk, from the benchmark's rows.

usage: scripts/bench steps | make_cost_plot.py docs/stream-cost.svg
"""

import math
import re
import sys
from html import escape
from pathlib import Path

LEFT, RIGHT, TOP, BOTTOM = 56, 640, 44, 214
COLOURS = ("#0b63ce", "#c45500", "#1a7f37")
ROW = re.compile(r"processor time of (\S+) in chunks of (\d+) .*\| ([\d.]+) \|")


def plot(costs: dict[str, dict[int, float]]) -> str:
    chunks = sorted({chunk for own in costs.values() for chunk in own})
    most = math.ceil(max(cost for own in costs.values() for cost in own.values()))

    def x(chunk: int) -> float:
        return round(LEFT + (RIGHT - LEFT) * math.log(chunk) / math.log(chunks[-1]), 1)

    def y(cost: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * cost / most, 1)

    parts = [f'<text x="{x(chunk)}" y="{BOTTOM + 20}" text-anchor="middle">{chunk}</text>' for chunk in chunks]
    for cost in range(most + 1):
        parts.append(f'<path d="M{LEFT} {y(cost)}H{RIGHT}" stroke="{"#59636e" if cost == 1 else "#d8dee4"}"/>')
        parts.append(f'<text x="{LEFT - 10}" y="{y(cost) + 5}" text-anchor="end">{cost}&#215;</text>')
    for number, (name, own) in enumerate(costs.items()):
        colour, points = COLOURS[number % len(COLOURS)], " ".join(f"{x(chunk)},{y(own[chunk])}" for chunk in own)
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2.5"/>')
        parts.append(f'<text x="{RIGHT + 20}" y="{TOP + 20 + 24 * number}" fill="{colour}">{escape(name)}</text>')
    body = "\n".join(parts)
    return f"""\
<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 780 268" font-family="sans-serif" font-size="15" fill="#1f2328">
<rect width="100%" height="100%" rx="8" fill="#fff"/>
<text x="{LEFT}" y="26" font-weight="600">Processor time of a stream, as a multiple of one whole decode (on the CPU)</text>
<text x="{(LEFT + RIGHT) // 2}" y="{BOTTOM + 42}" text-anchor="middle">latents in a chunk</text>
{body}
</svg>
"""


if __name__ == "__main__":
    measured: dict[str, dict[int, float]] = {}
    for model, chunk, ratio in ROW.findall(sys.stdin.read()):
        measured.setdefault(model, {})[int(chunk)] = float(ratio)
    Path(sys.argv[1]).write_text(plot(measured))
