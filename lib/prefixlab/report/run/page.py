"""Executed chapters as one HTML file that hides the code, runs no script and fetches nothing."""

from collections.abc import Iterator, Mapping
from html import escape
from pathlib import Path
from typing import Any

from markdown_it import MarkdownIt

Notebook = Mapping[str, Any]

FILES_MIME = "application/vnd.prefixlab.files+json"  # an output's files for the run folder: path -> text

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
{style}</style>
</head>
<body>
<main>
<h1>{title}</h1>
{answer}
<nav aria-label="Contents"><h2>Contents</h2><ol>{contents}</ol></nav>
{evidence}
</main>
</body>
</html>
"""


def render(title: str, chapters: Mapping[str, Notebook]) -> str:
    """`chapters` are keyed by their anchors."""
    markdown = MarkdownIt("commonmark", {"html": False}).enable("table")
    sections, contents = [], []
    for anchor, notebook in chapters.items():
        contents.append(f'<li><a href="#{anchor}">{escape(title_of(notebook))}</a></li>')
        body = "\n".join(part for cell in notebook["cells"] for part in _visible(cell, markdown))
        sections.append(f'<section id="{anchor}">\n{body}\n</section>')
    return _PAGE.format(
        title=escape(title),
        style=Path(__file__).with_name("report.css").read_text(encoding="utf-8"),
        answer=sections[0],
        contents="".join(contents),
        evidence="\n".join(sections[1:]),
    )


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
