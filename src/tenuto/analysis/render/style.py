"""Figure styles. The color-blind safe palette is from Okabe and Ito, and Paul Tol."""

import zlib
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

RC: Any = {
    "font.size": 8.5,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titley": 1.0,
    "legend.frameon": False,
    "text.parse_math": False,  # render $ in a name literally
    "svg.fonttype": "none",
    "svg.hashsalt": "tenuto",
}
# Publishers reject the default Type 3 fonts. STIXGeneral embeds much faster than the default font.
PDF_RC: Any = {"pdf.fonttype": 42, "font.sans-serif": ["STIXGeneral"]}


class Style(NamedTuple):
    color: str
    linestyle: Any
    marker: str


_COLORS = "#D55E00 #0072B2 #009E73 #E69F00 #CC79A7 #56B4E9 #222222 #882255 #999933 #332288"
_LINE_STYLES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.5, 1, 1.5)))
STYLES = [
    Style(color, line, "osD^vP<>Xh"[(index + 3 * line_index) % 10])
    for line_index, line in enumerate(_LINE_STYLES)
    for index, color in enumerate(_COLORS.split())
]
# Indices into STYLES. Methods that are often compared differ in color.
STYLE_INDEX_BY_METHOD = {
    "sdar": 0, "sac": 1, "taac": 2, "n-rep": 3, "ute": 4, "temporl": 5, "drqv2": 6, "snap": 7,
    "ez-greedy": 8, "snap-sdar": 9, "dar": 10, "dqn": 11, "pic": 12, "figar": 13, "pink": 14,
    "crossq": 15, "caps": 18,
}  # fmt: skip


def assign_styles(methods: Mapping[str, str | None]) -> dict[str, Style]:
    """Return a style per arm, given each arm's method.

    An arm gets a built-in method's style if it is that method's only arm, or has its name.
    """
    arm_counts, style_indices = Counter(methods.values()), {}
    for arm, method in methods.items():
        if (
            method in STYLE_INDEX_BY_METHOD
            and arm_counts[method] == 1
            and method not in methods.keys() - {arm}
        ):
            style_indices[arm] = STYLE_INDEX_BY_METHOD[method]
        elif arm in STYLE_INDEX_BY_METHOD:
            style_indices[arm] = STYLE_INDEX_BY_METHOD[arm]
    for arm in sorted(methods.keys() - style_indices.keys()):
        # Take the least used color, breaking ties by the name's hash, then an unused line style.
        color_counts = Counter(index % 10 for index in style_indices.values())
        start = zlib.crc32(arm.encode())
        color = min(((start + i) % 10 for i in range(10)), key=color_counts.__getitem__)
        unused_indices = (
            index for index in range(color, len(STYLES), 10) if index not in style_indices.values()
        )
        style_indices[arm] = next(unused_indices, color)
    return {arm: STYLES[index] for arm, index in style_indices.items()}
