"""Draws the chart: one panel of bars for each measure."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.contenders import Contender

_COLOURS = {"planloom": "#1f6feb", "peer": "#6e7781", "baseline": "#b6bec7"}


def draw(
    path: Path, title: str, contenders: Sequence[Contender], panels: Mapping[str, Sequence[float]]
) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.4), layout="constrained", facecolor="white")
    figure.suptitle(title, fontsize=11)
    names, colours = [c.name for c in contenders], [_COLOURS[c.kind] for c in contenders]
    all_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (measure, values) in zip(all_axes, panels.items(), strict=True):
        labels = [f"{value:,.0f}" if max(values) >= 100 else f"{value:.1f}" for value in values]
        axes.bar_label(axes.barh(names, values, color=colours), labels, padding=3, fontsize=9)
        axes.set_title(measure, loc="left", fontsize=10)
        axes.set(xticks=[], xlim=(0, max(values) * 1.25))
        axes.tick_params(left=False)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    all_axes[0].invert_yaxis()
    path.parent.mkdir(parents=True, exist_ok=True)
    # With no date and fixed ids, the same figures give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "planloom"}):
        figure.savefig(path, metadata={"Date": None})
