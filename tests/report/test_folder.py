import errno
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from threading import Event

import pytest

from prefixlab.base.errors import InputError
from prefixlab.base.files import write_atomically
from prefixlab.report.run.folder import drafting, new_folder

NAMES = ["report.html", "results.json", "tables/bills.csv"]


def write_run(folder, content, names=NAMES, progress=print, midway=lambda: None):
    with drafting(folder, progress) as draft:
        for name in names:
            write_atomically(draft / name, content.encode())
        midway()


def visible(folder):
    files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    return {name: path.read_text() for name, path in files.items() if name[0] != "." and name != "run.json"}


def test_a_new_run_replaces_the_earlier_ones_files_and_no_others(tmp_path):
    write_run(tmp_path, "old", [*NAMES, "tables/gone.csv"])
    (tmp_path / "tables/mine.csv").write_text("mine")
    write_run(tmp_path, "new")
    assert visible(tmp_path) == dict.fromkeys(NAMES, "new") | {"tables/mine.csv": "mine"}


@pytest.mark.parametrize("name", ["params.yaml", "tables/bills.csv"])
def test_a_file_that_is_no_part_of_a_run_is_never_overwritten(tmp_path, name):
    write_atomically(tmp_path / name, b"mine")
    with pytest.raises(InputError, match="not part of an earlier report"):
        write_run(tmp_path, "new")
    assert visible(tmp_path) == {name: "mine"}


def test_a_manifest_cannot_claim_files_outside_its_folder(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    manifest = b'{"record": "Run", "format_version": 1, "files": ["../thesis.txt"]}'
    write_atomically(tmp_path / "run/run.json", manifest)
    write_run(tmp_path / "run", "new")
    assert (tmp_path / "thesis.txt").read_text() == "mine"


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_run_leaves_the_earlier_one_as_it_was(tmp_path, fault):
    def fail():
        raise fault

    write_run(tmp_path, "old")
    with pytest.raises(type(fault)):
        write_run(tmp_path, "new", midway=fail)
    assert visible(tmp_path) == dict.fromkeys(NAMES, "old")
    assert not (tmp_path / ".partial").exists()


@pytest.mark.parametrize("fatal_move", range(8))
def test_dying_at_any_move_never_leaves_a_report_beside_other_files(tmp_path, monkeypatch, fatal_move):
    moves, rename = count(), Path.replace

    def dying(source, target):
        if source.suffix != ".partial" and next(moves) == fatal_move:
            raise SystemExit
        return rename(source, target)

    write_run(tmp_path, "old")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        write_run(tmp_path, "new", midway=lambda: patch.setattr(Path, "replace", dying))
    left = visible(tmp_path)
    assert "report.html" not in left or left == dict.fromkeys(NAMES, "old")
    assert left | visible(tmp_path / ".replaced") == dict.fromkeys(NAMES, "old")
    write_run(tmp_path, "next")
    assert visible(tmp_path) == dict.fromkeys(NAMES, "next")


def test_a_second_report_waits_for_the_first(tmp_path):
    waiting = Event()
    with ThreadPoolExecutor() as pool:

        def start_second():
            pool.submit(write_run, tmp_path, "second", progress=lambda _: waiting.set())
            assert waiting.wait(30)

        write_run(tmp_path, "first", midway=start_second)
    assert visible(tmp_path) == dict.fromkeys(NAMES, "second")


def test_reports_started_in_the_same_second_get_a_folder_each(tmp_path):
    assert len({new_folder(tmp_path) for _ in range(3)}) == 3


@pytest.mark.parametrize("scratch", [".partial", ".replaced"])
def test_a_folder_of_the_users_with_a_scratch_name_is_kept(tmp_path, scratch):
    write_atomically(tmp_path / scratch / "thesis.txt", b"mine")
    with pytest.raises(InputError, match=f"{scratch} is not part of"):
        write_run(tmp_path, "new")
    assert (tmp_path / scratch / "thesis.txt").read_text() == "mine"


@pytest.mark.parametrize("while_running", [False, True])
def test_an_edited_file_is_never_replaced(tmp_path, while_running):
    def edit():
        (tmp_path / "tables/bills.csv").write_text("edited")

    write_run(tmp_path, "old")
    if not while_running:
        edit()
    with pytest.raises(InputError, match=r"bills\.csv was changed"):
        write_run(tmp_path, "new", midway=edit if while_running else pytest.fail)
    assert visible(tmp_path) == dict.fromkeys(NAMES, "old") | {"tables/bills.csv": "edited"}


def test_edited_parameters_can_be_run_in_place(tmp_path):
    write_run(tmp_path, "old", ["params.yaml"])
    (tmp_path / "params.yaml").write_text("edited")
    with drafting(tmp_path, print, source=tmp_path / "params.yaml") as draft:
        (draft / "params.yaml").write_text("resolved")
    assert visible(tmp_path) == {"params.yaml": "resolved"}


def test_a_run_of_format_1_is_replaced_in_place(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "format-1/bodies-run", tmp_path / "run")
    write_run(folder, "new")
    assert visible(folder) == dict.fromkeys(NAMES, "new")
