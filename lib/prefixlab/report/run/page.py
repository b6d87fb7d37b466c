"""Executed chapters as one HTML file that hides the code, runs no script and fetches nothing."""

from collections.abc import Iterator, Mapping
from typing import Any

from markdown_it import MarkdownIt
from markupsafe import Markup

from prefixlab.display import FILES_MIME, macros

Notebook = Mapping[str, Any]


def render(title: str, chapters: Mapping[str, Notebook]) -> str:
    """The report's HTML, from executed notebooks by their anchors."""
    markdown = MarkdownIt("commonmark", {"html": False}).enable("table")
    sections = []
    for anchor, notebook in chapters.items():
        body = "\n".join(part for cell in notebook["cells"] for part in _visible(cell, markdown))
        sections.append((anchor, title_of(notebook), Markup(body)))
    return str(macros("report").page(title, sections))


def title_of(notebook: Notebook) -> str:
    return notebook["cells"][0]["source"].partition("\n")[0].removeprefix("# ")


def attached_files(notebook: Notebook) -> dict[str, str]:
    return {
        path: content
        for cell in notebook["cells"]
        for displayed in _displayed(cell)
        for path, content in displayed.get(FILES_MIME, {}).items()
    }


def _displayed(cell: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [output["data"] for output in cell.get("outputs", []) if "data" in output]


def _visible(cell: Mapping[str, Any], markdown: MarkdownIt) -> Iterator[str]:
    if cell["cell_type"] == "markdown":
        tokens = markdown.parse(cell["source"])
        for token in tokens:
            if token.type in ("heading_open", "heading_close"):  # one level down, below the report's title
                token.tag = f"h{int(token.tag[1]) + 1}"
        yield markdown.renderer.render(tokens, markdown.options, {})
    yield from (displayed["text/html"] for displayed in _displayed(cell) if "text/html" in displayed)
