#!/usr/bin/env python3
"""Draws the output of compare.py as SVG bars: `chart.py < results.txt > docs/performance.svg`."""

import re
import sys

NAMES = {"remx": "remx", "mxnet": "MXNet 1.9.1", "torch": "PyTorch", "onnxruntime": "ONNX Runtime"}
NAMES |= {"compiled": "torch.compile", "openvino": "OpenVINO"}
COLOURS = {"remx": "#c2410c", "mxnet": "#64748b", "torch": "#94a3b8", "onnxruntime": "#cbd5e1"}
COLOURS |= {"compiled": "#a8a29e", "openvino": "#d6d3d1"}
LEFT, LONGEST, BAR = 190, 400, 13


def draw(lines):
    """Each workload has its own scale, on which its slowest implementation fills the width."""
    shapes, top = [], 10
    for line in lines:
        times = {name: float(ms) for name, ms in re.findall(r"(\w+) ([\d.e+]+) ms", line)}
        if not times:
            continue
        shapes.append(f'<text x="10" y="{top + 11}" font-size="13">{line.split()[0]}</text>')
        for name, ms in times.items():
            width = round(LONGEST * ms / max(times.values()))
            shapes.append(f'<rect x="{LEFT}" y="{top}" width="{width}" height="{BAR - 2}" fill="{COLOURS[name]}"/>')
            shapes.append(f'<text x="{LEFT + width + 5}" y="{top + 10}">{NAMES[name]}, {ms:g} ms</text>')
            top += BAR
        top += BAR
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="740" height="{top}" style="font: 11px sans-serif">'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>"])


if __name__ == "__main__":
    print(draw(sys.stdin))
