"""The run folder. A run is built in a hidden draft inside it, and moved into place only when it is whole."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from prefixlab.base.errors import InputError
from prefixlab.records.saved import open_record, save_record
from prefixlab.report.results import RESULTS

REPORT = "report.html"
PARAMS = "params.yaml"
NOTEBOOKS = "notebooks"
MANIFEST = "run.json"  # lists the run's own files: no other file is ever moved or deleted
DRAFT, REPLACED, LOCK = ".partial", ".replaced", ".lock"


def new_folder(parent: Path) -> Path:
    """A folder named after the time, which no other report has taken."""
    name = f"report-{datetime.now():%Y%m%d-%H%M%S}"
    parent.mkdir(parents=True, exist_ok=True)
    for attempt in count(1):
        folder = parent / (name if attempt == 1 else f"{name}-{attempt}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


@contextmanager
def drafting(folder: Path, progress: Callable[[str], None]) -> Iterator[Path]:
    """An empty draft, whose files replace the run in `folder` if the block ends without an error."""
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give --out a folder.")
    _refuse_to_overwrite(folder, [REPORT, PARAMS, RESULTS])
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / DRAFT
    with _locked(folder, progress):
        shutil.rmtree(draft, ignore_errors=True)  # a killed run's: a live one would hold the lock
        draft.mkdir()
        try:
            yield draft
            _publish(draft, folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def _locked(folder: Path, progress: Callable[[str], None]) -> Iterator[None]:
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        progress(f"Waiting for another report that is being written to {folder}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _own_files(folder: Path) -> list[str]:
    if not (folder / MANIFEST).exists():
        return []
    with open_record(folder / MANIFEST, "Run") as manifest:
        inside = folder.resolve()
        return [name for name in manifest["files"] if (folder / name).resolve().is_relative_to(inside)]


def _refuse_to_overwrite(folder: Path, names: list[str]) -> None:
    own = _own_files(folder)
    for name in names:
        if name not in own and (folder / name).exists():
            raise InputError(f"{folder / name} is not part of an earlier report. Give --out another folder.")


def _publish(draft: Path, folder: Path) -> None:
    """Move the draft's files into `folder`, by renames only, so that a full disk cannot stop it.

    The report leaves first and arrives last, and the manifest the other way round. So whenever the
    process dies, a folder with a report is whole, and every file in it is still known to be ours.
    """
    names = sorted(path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file())
    names.sort(key=lambda name: name == REPORT)
    save_record(draft / MANIFEST, "Run", {"files": names})
    _refuse_to_overwrite(folder, names)
    earlier = [name for name in [*reversed(_own_files(folder)), MANIFEST] if (folder / name).exists()]
    moves = [(folder / name, folder / REPLACED / name) for name in earlier]
    moves += [(draft / name, folder / name) for name in [MANIFEST, *names]]
    for _, target in moves:
        target.parent.mkdir(parents=True, exist_ok=True)
    for source, target in moves:
        source.replace(target)
    shutil.rmtree(folder / REPLACED, ignore_errors=True)
