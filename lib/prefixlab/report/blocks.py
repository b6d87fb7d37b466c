"""What a chapter displays: sentences, tables and figures, each marked with the kind of its evidence.

Every string that is passed in is plain text and is escaped here, so no name can become markup or a formula.
"""

import base64
import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from html import escape
from typing import Any, Literal

import pandas as pd
from matplotlib.figure import Figure

from prefixlab.base import units
from prefixlab.base.units import Format
from prefixlab.report.run.page import FILES_MIME

Evidence = Literal["measured", "modelled", "quoted", "assumed"]
Columns = Mapping[str, tuple[str, Format]]  # a table's column -> its heading and its format


@dataclass(frozen=True)
class Html:
    """Safe HTML, and the files for the run folder that hold its data. Blocks are joined with `+`."""

    html: str = ""
    files: Mapping[str, str] = field(default_factory=dict)

    def __add__(self, other: "Html") -> "Html":
        return Html(self.html + other.html, {**self.files, **other.files})

    def inside(self, tag: str, css_class: str = "") -> "Html":
        attribute = f' class="{css_class}"' if css_class else ""
        return Html(f"<{tag}{attribute}>{self.html}</{tag}>", self.files)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        # The class stops Jupyter from reading the text between two dollar amounts as a formula.
        html = self.inside("div", "tex2jax_ignore mathjax_ignore").html
        return {"text/plain": "<a part of the report>", "text/html": html, FILES_MIME: dict(self.files)}


def rows_of(data: pd.DataFrame) -> Iterable[Any]:
    return data.itertuples()


def join(blocks: Iterable[Html]) -> Html:
    return sum(blocks, Html())


def plain(text: str) -> Html:
    return Html(escape(text))


def mark(*kinds: str | None) -> Html:
    """Small labels, such as "measured", to follow a sentence."""
    return join(plain(" ") + plain(kind).inside("span", f"mark {kind}") for kind in kinds if kind)


def say(*sentences: str, lead: str = "", evidence: Evidence | None = None) -> Html:
    """A paragraph. `lead` is its conclusion, which comes first and in bold."""
    opening = plain(lead).inside("strong") + plain(" ") if lead else Html()
    return (opening + plain(" ".join(filter(None, sentences))) + mark(evidence)).inside("p")


def bullets(items: Iterable[str | Html], css_class: str = "") -> Html:
    entries = [(plain(item) if isinstance(item, str) else item).inside("li") for item in items]
    return join(entries).inside("ul", css_class) if entries else Html()


def notes(sentences: Iterable[str]) -> Html:
    """Small print, with each sentence once."""
    return bullets(dict.fromkeys(sentences), "notes")


def missing(what: str, remedy: str, command: str) -> Html:
    """In place of a result: what this run lacks, and how to supply it."""
    return (say(remedy, lead=what) + plain(command).inside("pre")).inside("div", "supply")


def table(data: pd.DataFrame, columns: Columns, name: str, caption: str, *evidence: Evidence) -> Html:
    """The chosen columns, formatted. All the columns, unformatted, go to `tables/NAME.csv`."""
    align = {key: "" if format_ is units.text else "number" for key, (_, format_) in columns.items()}
    header = join(plain(heading).inside("th", align[key]) for key, (heading, _) in columns.items())
    rows = [
        join(plain(format_(row[key])).inside("td", align[key]) for key, (_, format_) in columns.items())
        for row in data.to_dict("records")
    ]
    return captioned(grid(header, rows), data, name, caption, *evidence)


def grid(header: Html, rows: Iterable[Html], css_class: str = "") -> Html:
    """A table of ready-made cells, which scrolls sideways where the screen is too narrow."""
    body = join(row.inside("tr") for row in rows).inside("tbody")
    return (header.inside("tr").inside("thead") + body).inside("table", css_class).inside("div", "scroll")


def figure(drawing: Figure, data: pd.DataFrame, name: str, caption: str, *evidence: Evidence) -> Html:
    """A figure, saved as `figures/NAME.svg`, with the data that it was drawn from as `tables/NAME.csv`."""
    svg = io.StringIO()
    drawing.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    image = f'<img src="{_data_address("image/svg+xml", svg.getvalue())}" alt="{escape(caption)}">'
    return captioned(Html(image, {f"figures/{name}.svg": svg.getvalue()}), data, name, caption, *evidence)


def captioned(body: Html, data: pd.DataFrame, name: str, caption: str, *evidence: Evidence) -> Html:
    link = download(f"tables/{name}.csv", to_csv(data), "CSV")
    return (body + (plain(caption) + mark(*evidence) + plain(" ") + link).inside("figcaption")).inside(
        "figure"
    )


def download(path: str, content: str, label: str) -> Html:
    """A file of the run folder, and a link that holds a copy, since the report often travels alone."""
    address, filename = _data_address("text/plain", content), path.rpartition("/")[2]
    return Html(
        f'<a class="data" download="{filename}" href="{address}">{escape(label)}</a>', {path: content}
    )


def to_csv(data: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def defused(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{cell}" if is_formula else cell

    texts = data.select_dtypes(exclude=["number", "bool"]).columns
    safe = data.assign(**{name: data[name].map(defused) for name in texts}).rename(columns=defused)
    return safe.to_csv(index=False, float_format="%.8g", lineterminator="\n")


def _data_address(media_type: str, content: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content.encode()).decode()}"
