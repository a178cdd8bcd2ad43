"""A page's content, and its rendering as one HTML file."""

import base64
import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from hpc_train.util.plotting.sections import Plot, Section, Table
from hpc_train.util.version import FORMAT_VERSION, __version__


@dataclass(frozen=True)
class Tile:
    label: str
    value: str
    detail: str = ""


@dataclass
class Page:
    title: str
    subtitle: str
    verdict: str
    tiles: list[Tile]
    sections: list[Section]
    findings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # On files that are absent, damaged or outdated.

    def plots(self) -> Iterator[Plot]:
        return (plot for section in self.sections for plot in section.plots)

    def html(self) -> str:
        environment = Environment(
            loader=PackageLoader("hpc_train.report"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters["pieces"] = re.compile("`([^`]+)`").split
        script = ""
        if any(section.player for section in self.sections):
            script = environment.get_template("player.js").render()
        return environment.get_template("report.html").render(
            page=self,
            script=script,
            # The page's policy lets this one script run, and no other.
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            sections=[s for s in self.sections if s.text or s.plots or s.tables],
            version=__version__,
            format_version=FORMAT_VERSION,
            written=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        )


def table_of(name: str, title: str, rows: Sequence[Mapping[str, object]], **look: Any) -> Table:
    """A table of rows that map each column's heading to its value."""
    cells = [[as_text(value) for value in row.values()] for row in rows]
    return Table(name, title, list(rows[0]) if rows else [], cells, **look)


def as_text(value: object) -> str:
    """A value as a table shows it."""
    if value is None:
        return "\N{EN DASH}"
    if isinstance(value, float):
        return f"{value:.6g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
