"""Running the chapter notebooks with papermill."""

from collections.abc import Callable

import nbformat
import papermill
from jupyter_client.manager import KernelManager
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode

from prefixlab.base.errors import InputError
from prefixlab.base.files import bundled
from prefixlab.report.run.folder import NOTEBOOKS, REPORT
from prefixlab.report.run.page import attached_files, render, title_of


def run_chapters(title: str, kernel: KernelManager, progress: Callable[[str], None]) -> dict[str, str]:
    """The report, the executed notebooks and the files that they display, by their paths in a run folder.

    `kernel` runs in that folder's NOTEBOOKS, so a saved chapter finds its inputs when it is opened there.
    """
    files: dict[str, str] = {}
    notebooks = {}
    paths = sorted(bundled("notebooks/report").glob("*.ipynb"))
    for number, path in enumerate(paths, start=1):
        source = nbformat.read(path, as_version=4)
        progress(f"Chapter {number} of {len(paths)}: {title_of(source)}")
        notebook = notebooks[path.stem.partition("-")[2]] = _executed(source, kernel)
        files |= attached_files(notebook) | {f"{NOTEBOOKS}/{path.name}": nbformat.writes(notebook)}
    return files | {REPORT: render(title, notebooks)}


def _executed(source: NotebookNode, kernel: KernelManager) -> NotebookNode:
    """The notebook with its outputs. Papermill is given no path, so its metadata records none."""
    # A chapter's variables are its own. A whole `%reset` would also collect garbage, which takes 0.2 s.
    source.cells.insert(0, nbformat.v4.new_code_cell("%reset_selective -f ."))
    try:
        notebook = papermill.execute_notebook(source, None, {"params": ".."}, km=kernel, progress_bar=False)
    except papermill.PapermillExecutionError as error:
        if error.ename == InputError.__name__:
            raise InputError(error.evalue) from None
        raise
    except DeadKernelError:
        raise InputError("A chapter was killed, probably for lack of memory. Try a shorter log.") from None
    del notebook.cells[0]
    del notebook.metadata.papermill["input_path"]  # a copy of the whole notebook
    for cell in notebook.cells:
        if cell.cell_type == "code":  # a library's warning names the file that it came from
            cell.outputs = [output for output in cell.outputs if output.output_type != "stream"]
    return notebook
