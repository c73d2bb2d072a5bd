"""The chart of cost per token against the length of a string argument."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from benchmarks.peers import PEERS
from benchmarks.speed import OURS, Row
from benchmarks.workloads import FILE_TOKENS

# The background is transparent, so every colour has a contrast of at least 3:1 with both white and near-black.
_INK = "#767f8a"
_LOOKS = {
    OURS: ("#12a150", "o"),
    "vllm": ("#3b82f6", "s"),
    "sglang": ("#e2660a", "^"),
    "transformers": ("#b45bd6", "D"),
}
_STYLE = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), _INK),
    "font.size": 11,
    "svg.hashsalt": "unbraid",  # The same figures give the same file.
}


def draw(rows: Sequence[Row], path: Path) -> None:
    files = [row for row in rows if row.workload in FILE_TOKENS]
    families = list(dict.fromkeys(row.family for row in files))
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(9, 7.2), layout="constrained")
        panels = figure.subplots(-(-len(families) // 3), 3, sharex=True, sharey=True, squeeze=False)
        for axes, family in zip(panels.flat, families, strict=False):
            _frame(axes, family)
            for parser in _LOOKS:
                _line(axes, parser, [row for row in files if row.family == family and parser in row.streamed])
        figure.supxlabel("Tokens in a call that writes one file", fontsize=11)
        figure.supylabel("CPU µs per token (lower is better)", fontsize=11)
        figure.legend(handles=_legend(), loc="outside upper center", ncols=6, frameon=False, columnspacing=1.1)
        figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})


def _frame(axes: Axes, family: str) -> None:
    axes.set(xscale="log", yscale="log", xlim=(380, 50_000), ylim=(0.1, 9000))
    axes.set_title(family, fontsize=11, fontweight="bold")
    axes.set_xticks([500, 2000, 8000, 32_000], ["500", "2k", "8k", "32k"])
    axes.set_yticks([0.1, 1, 10, 100, 1000], ["0.1", "1", "10", "100", "1,000"])
    axes.minorticks_off()
    axes.tick_params(length=0)
    axes.grid(axis="y", color=_INK, alpha=0.25, linewidth=0.6)
    axes.spines[["top", "right", "left"]].set_visible(False)


def _line(axes: Axes, parser: str, rows: Sequence[Row]) -> None:
    """A line ends at a wrong result, or with a hollow mark where the CPU cap stopped the parser."""
    colour, marker = _LOOKS[parser]
    lengths, costs, streams = [], [], True
    for row in sorted(rows, key=lambda row: row.tokens):
        cost = row.streamed[parser]
        if cost.fault is not None or cost.capped_at == 0:
            break
        lengths.append(cost.capped_at or row.tokens)
        costs.append(cost.seconds / lengths[-1] * 1e6)
        streams &= cost.streamed
        if cost.capped_at is not None:
            axes.plot(lengths[-1], costs[-1], color=colour, marker=marker, markersize=10, markerfacecolor="none")
            break
    line_style, width = "-" if streams else ":", 2.4 if parser == OURS else 1.6
    axes.plot(lengths, costs, line_style, color=colour, marker=marker, markersize=4, linewidth=width)


def _legend() -> list[Line2D]:
    return [
        *(
            Line2D([], [], color=colour, marker=marker, markersize=5, label=PEERS.get(parser, parser))
            for parser, (colour, marker) in _LOOKS.items()
        ),
        Line2D([], [], color=_INK, linestyle=":", label="does not stream"),
        Line2D([], [], color=_INK, linestyle="", marker="o", markersize=9, markerfacecolor="none", label="CPU cap"),
    ]
