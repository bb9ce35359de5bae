"""Figures with their intervals, one below the other."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_LETTERS = 60


def forest(
    axes: "Axes",
    names: Sequence[str],
    points: Sequence[tuple[float | None, Sequence[float] | None]],
    colours: Sequence[str],
) -> None:
    """A row for each name, with its value and interval. The first is on top."""
    for row, ((value, interval), colour) in enumerate(zip(points, colours, strict=True)):
        if value is None:
            place = axes.get_yaxis_transform()
            axes.text(
                0.5, row, "undefined", color="grey", ha="center", va="center", transform=place
            )
            continue
        if interval:
            axes.plot(interval, [row, row], color=colour)
        axes.plot(value, row, "o", color=colour, markersize=4.5, clip_on=False)
    half = MOST_LETTERS // 2
    short = [f"{x[:half]}…{x[-half:]}" if len(x) > MOST_LETTERS else x for x in names]
    axes.set_yticks(range(len(names)), short)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x", color="#e6e6e6", linewidth=0.6)
    axes.spines["left"].set_visible(False)
