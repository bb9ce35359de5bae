"""Tables and figures, each shown in the report and saved as a file fit for a manuscript."""

import base64
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

EXHIBITS = ".exhibits"
"""Lists the files that a folder's report has written."""

Metrics = dict[str, Any]
"""The content of metrics.json."""

# Okabe and Ito's colours, which stay apart with any colour vision.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "svg.fonttype": "none",
    "svg.hashsalt": "pcle",
    "text.parse_math": False,  # users' names are text
}


@dataclass(frozen=True)
class Table:
    """Saved as tables/NAME.csv. A cell that is None is undefined."""

    name: str
    title: str
    header: list[str]
    rows: list[list[Any]]
    note: str = ""
    folded: bool = False


@dataclass
class Plot:
    """Saved as figures/NAME.svg."""

    name: str
    title: str
    note: str = ""
    svg: str = ""

    @property
    def url(self) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(self.svg.encode()).decode()


@dataclass(frozen=True)
class Section:
    title: str
    exhibits: Sequence[Table | Plot]


@contextmanager
def panels(
    plot: Plot,
    count: int,
    simulated: bool,
    columns: int = 4,
    size: tuple[float, float] = (2.3, 2.1),
) -> Iterator[list["Axes"]]:
    """`count` axes to draw on. Afterwards `plot.svg` holds them, above one shared legend."""
    import matplotlib
    from matplotlib.figure import Figure

    columns = min(columns, count)
    rows = -(-count // columns)
    with matplotlib.rc_context(_STYLE):
        width = max(4.5, size[0] * columns)
        figure = Figure((width, size[1] * rows + 0.6), layout="constrained")
        axes = [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
        yield axes
        entries = {x.get_label(): x for own in axes for x in own.get_legend_handles_labels()[0]}
        if entries:
            labels, handles = list(map(str, entries)), list(entries.values())
            figure.legend(handles, labels, loc="outside lower center", ncols=int(width / 1.8))
        if simulated:
            figure.suptitle("simulated data", x=0.99, ha="right", color="#8a4b00", fontsize=7)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    plot.svg = text.getvalue()


def line_style(number: int) -> dict[str, Any]:
    dashes = ("-", "--", "-.", ":")[number // len(COLOURS) % 4]
    return {"color": COLOURS[number % len(COLOURS)], "linestyle": dashes}


def remove_exhibits(folder: Path) -> None:
    """Remove the files that the folder's report wrote, and none of the user's."""
    listing = folder / EXHIBITS
    earlier = listing.read_text(encoding="utf-8").split() if listing.is_file() else []
    for path in [*folder.glob("tables/*.csv"), *folder.glob("figures/*.svg")]:
        if path.relative_to(folder).as_posix() in earlier:
            path.unlink()
