"""A section of a report, with its plots and tables."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, field

from matplotlib.figure import Figure

from hpc_train.util.plotting.player import Player

# The report adds the distribution of the samples' errors to a problem's section of this title.
ERRORS_TITLE = "Errors"


@dataclass(frozen=True)
class Table:
    name: str  # Its id in the HTML page.
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    is_folded: bool = False
    is_text: bool = False  # Left-aligned, and wrapped.
    note: str = ""


@dataclass(frozen=True)
class Plot:
    name: str  # Its id in the page and its file's name, so it must not be a user's text.
    title: str
    figure: Figure
    caption: str = ""

    @property
    def is_wide(self) -> bool:
        return self.figure.get_figwidth() > 8

    def source(self) -> str:
        """The image as a data URL: SVG for a chart, and PNG for a wide picture of fields."""
        kind, media = ("png", "png") if self.is_wide else ("svg", "svg+xml")
        metadata: dict[str, None] = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        self.figure.savefig(content := io.BytesIO(), format=kind, dpi=130, metadata=metadata)
        return f"data:image/{media};base64,{base64.b64encode(content.getvalue()).decode()}"


@dataclass
class Section:
    title: str
    text: str = ""
    plots: list[Plot] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)  # They are listed at the top of the page.
    verdict: str = ""  # Sentences that follow the page's own verdict.
    player: Player | None = None  # It comes before the plots.
