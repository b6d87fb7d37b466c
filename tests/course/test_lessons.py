"""Every lesson runs once, and meets each exercise as a learner might: blank, wrong, then solved."""

import ast
import re
import sys
from pathlib import Path

import nbformat
import pytest
import yaml
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell

from prefixlab.course.exercises import CORRECT, UNANSWERED
from prefixlab.course.lab import KERNEL_SETTINGS, lessons

WRONG_ANSWERS = yaml.safe_load(Path(__file__).with_name("wrong_answers.yaml").read_bytes())

each_lesson = pytest.mark.parametrize("path", lessons(), ids=lambda path: path.stem)


def tagged(notebook, tag):
    return [place for place, cell in enumerate(notebook.cells) if tag in cell.metadata.get("tags", [])]


def exercise_at(notebook, place):
    """Its name, its folded solution and the line that checks it."""
    check = notebook.cells[place].source.splitlines()[-1]
    solution = re.search(r"```python\n(.*?)```", notebook.cells[place + 1].source, re.DOTALL)[1]
    return re.fullmatch(r"check\.(\w+)\(\1\)", check)[1], solution, check


def execute(notebook, folder):
    kernel = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))  # this very Python
    client = NotebookClient(notebook, km=kernel, timeout=600, resources={"metadata": {"path": str(folder)}})
    client.execute(cleanup_kc=True)


def printed(cell, stream="stdout"):
    return "".join(output.text for output in cell.outputs if output.get("name") == stream)


@pytest.fixture
def learners_environment(monkeypatch, tmp_path):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)  # lesson 4 must set it for itself
    for name, value in KERNEL_SETTINGS.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))


@each_lesson
def test_a_lesson_has_the_courses_form(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert re.match(rf"# {int(path.name[:2])}\. .*\?\n", notebook.cells[0].source)
    exercises = tagged(notebook, "exercise")
    assert len(exercises) in (2, 3) and tagged(notebook, "solution") == [place + 1 for place in exercises]
    assert tagged(notebook, "prediction")
    for place in exercises:
        name, solution, _ = exercise_at(notebook, place)
        assert notebook.cells[place + 1].source.startswith("<details>")
        assert ast.parse(solution).body[0].name == name
        assert WRONG_ANSWERS[name]


def test_each_lesson_links_to_the_next():
    assert len(lessons()) == 10
    for path, following in zip(lessons(), lessons()[1:], strict=False):
        title = nbformat.read(following, as_version=4).cells[0].source.splitlines()[0].removeprefix("# ")
        assert f"[{title}]({following.name})" in nbformat.read(path, as_version=4).cells[-1].source


@pytest.mark.slow
@pytest.mark.usefixtures("learners_environment")
@each_lesson
def test_a_lesson_runs_and_its_checks_tell_right_from_wrong(path, tmp_path):
    if "kernel" in path.name and sys.platform != "linux":
        pytest.skip("its exercises need Triton")
    notebook = nbformat.read(path, as_version=4)
    blank, solved, wrong = [notebook.cells[place] for place in tagged(notebook, "exercise")], [], []
    for place in tagged(notebook, "exercise"):
        name, solution, check = exercise_at(notebook, place)
        solved.append(new_code_cell(solution + check))
        for hint, source in WRONG_ANSWERS[name].items():
            wrong.append((new_code_cell(source + check, metadata={"tags": ["raises-exception"]}), hint))
    lesson = list(notebook.cells)
    notebook.cells += solved + [cell for cell, _ in wrong]

    execute(notebook, tmp_path)

    assert [printed(cell).strip() for cell in blank] == [UNANSWERED] * len(blank)
    assert all(printed(cell).startswith(CORRECT) for cell in solved)
    for cell, hint in wrong:
        errors = [output for output in cell.outputs if output.output_type == "error"]
        assert [error.ename for error in errors] == ["WrongAnswer"], cell.source
        assert hint in errors[0].evalue, cell.source
    outputs = [output for cell in lesson for output in cell.get("outputs", [])]
    shown = " ".join(output.data.get("text/html", "") for output in outputs if "data" in output)
    assert "You made no prediction" in shown
    assert not re.search(r"[> ](unknown|nan)\b", shown)


@pytest.mark.slow
@pytest.mark.usefixtures("learners_environment")
def test_the_kernel_lesson_runs_without_triton_and_says_what_to_do(tmp_path):
    notebook = nbformat.read(lessons()[3], as_version=4)
    notebook.cells.insert(0, new_code_cell("import sys\nsys.modules['triton'] = None  # as if not installed"))
    execute(notebook, tmp_path)
    first, second, third = (printed(notebook.cells[place]) for place in tagged(notebook, "exercise"))
    assert "Not checked" in first and "Linux" in second and third.strip() == UNANSWERED
