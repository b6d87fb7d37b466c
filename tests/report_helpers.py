"""A report's text without a kernel: the notebooks' own cells, run in this process."""

import json
import re
from html import unescape

from prefixlab.base.files import bundled
from prefixlab.report.blocks import Html

H100 = "h100-llama-3.1-8b-vllm"
CHAPTERS = sorted(bundled("notebooks/report").glob("*.ipynb"))


def blocks_of(study, *chapters):
    """Everything that the chapters display, joined. `chapters` are parts of file names; by default, all."""
    shown = []
    for path in CHAPTERS:
        if chapters and not any(name in path.stem for name in chapters):
            continue
        cells = [cell for cell in json.loads(path.read_bytes())["cells"] if cell["cell_type"] == "code"]
        _parameters, opening, *calls = ("".join(cell["source"]) for cell in cells)
        variables = {"study": study}
        exec(opening.partition("\n")[0], variables)
        shown += [eval(call, variables) for call in calls]
    assert all(isinstance(block, Html) for block in shown)
    return sum(shown, Html())


def text_of(html):
    html = re.sub(r"</t[dh]>", " | ", html.rpartition("</style>")[2])
    return unescape(re.sub(r"<[^>]+>", "", re.sub(r"</(tr|p|li|h\d|figcaption|pre)>", "\n", html)))
