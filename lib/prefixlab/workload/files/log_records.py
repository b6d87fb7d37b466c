"""From files to JSON values that remember where they came from.

Everything is streamed, so memory follows the largest record and not the file.
"""

import codecs
import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TextIO

import orjson

from prefixlab.base.errors import InputError
from prefixlab.base.files import open_bytes

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

MAX_RECORD_BYTES = 64 * 2**20  # twice the largest request that Anthropic accepts
MAX_NESTING = 254  # as deep as orjson writes

# What people call these fields when they log them beside a request or a response.
TIME_KEYS = ("timestamp", "time_s", "time", "ts", "created_at", "start_time")
CONVERSATION_KEYS = ("conversation", "conversation_id", "session_id")

_CHUNK_BYTES = 2**20
_EVENT_FIELDS = (b"data:", b"event:", b"id:", b"retry:", b":")  # of server-sent events
_BETWEEN_VALUES = re.compile(r"[\s,]*")
TOO_LONG = f"a record is longer than the limit of {MAX_RECORD_BYTES // 2**20} MiB. Write one request a line."
_TOO_DEEP = f"the JSON is nested deeper than the limit of {MAX_NESTING} levels. Remove this record."


class LogRecord(NamedTuple):
    path: Path
    line: int
    value: Any
    item: int = 0  # from 1 in a JSON array, whose items may all be on one line

    @property
    def where(self) -> str:
        return f"{self.path}, line {self.line}" + (f", item {self.item}" if self.item else "")

    def error(self, message: str) -> InputError:
        return InputError(f"{self.where}: {message}")


def as_paths(paths: Paths) -> list[Path]:
    return [Path(path).expanduser() for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def list_files(paths: Paths) -> dict[Path, bool]:
    """Each file once, in order, and whether it was named rather than found in a folder."""
    named: dict[Path, bool] = {}
    spelling: dict[Path, Path] = {}
    for path in as_paths(paths):
        if not path.is_dir() and not path.is_file():
            raise InputError(f"There is no file or folder {path}. Check the path; a pipe cannot be read.")
        for file in _files_under(path) if path.is_dir() else [path]:
            first = spelling.setdefault(file.resolve(), file)
            named[first] = named.get(first, False) or file is path
    return named


def _files_under(folder: Path) -> list[Path]:
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return sorted(path for path in files if ".git" not in path.relative_to(folder).parts)


def read_records(paths: Paths, notes: list[str]) -> Iterator[LogRecord]:
    """Every value in these files and folders: JSON Lines, server-sent events, or the items of an array.

    Keys keep their order. A last line that is still being written is left out, and `notes` says so.
    """
    for path in list_files(paths):
        with open_bytes(path) as stream:
            one_per_line = _has_one_value_per_line(stream)
        with open_bytes(path) as stream, io.TextIOWrapper(stream, encoding="utf-8") as text:
            yield from _read_lines(path, stream, notes) if one_per_line else _read_document(path, text)


def looks_like_json(start: bytes) -> bool:
    return start.lstrip().startswith((b"{", b"[", *_EVENT_FIELDS))


def _has_one_value_per_line(stream: BinaryIO) -> bool:
    lines = (line for line in iter(partial(stream.readline, MAX_RECORD_BYTES), b"") if not line.isspace())
    first = next(lines, b"")
    content = first.strip()
    if content.startswith(b"["):
        return content.endswith(b"]") and next(lines, b"").lstrip().startswith(b"[")
    if content.startswith(b"{"):
        return b"\r" not in content and (content.endswith(b"}") or not first.endswith(b"\n"))
    return True


def _read_lines(path: Path, stream: BinaryIO, notes: list[str]) -> Iterator[LogRecord]:
    for number, line in enumerate(iter(partial(stream.readline, MAX_RECORD_BYTES + 1), b""), start=1):
        if len(line) > MAX_RECORD_BYTES:
            raise LogRecord(path, number, None).error(TOO_LONG)
        text = line
        if not line.startswith(b"{"):
            text = line.removeprefix(codecs.BOM_UTF8).removeprefix(b"data:").strip()
            if text in (b"", b"[DONE]") or text.startswith(_EVENT_FIELDS):
                continue
        try:
            value = _parse(text)
        except RecursionError:
            raise LogRecord(path, number, None).error(_TOO_DEEP) from None
        except ValueError as error:
            if line.endswith(b"\n") or b"\r" in line:
                raise LogRecord(path, number, None).error(_not_json(error)) from None
            notes.append(f"The last line of {path.name} (line {number}) is unfinished and was left out.")
        else:
            yield LogRecord(path, number, value)


def _read_document(path: Path, reader: TextIO) -> Iterator[LogRecord]:
    """The items of an array, or objects laid out over many lines, through a window on the file."""
    find_end = json.JSONDecoder().raw_decode
    window, position, line, item = reader.read(_CHUNK_BYTES), 0, 1, 0
    in_array = False
    while True:
        start = _BETWEEN_VALUES.match(window, position).end()  # type: ignore[union-attr]
        line += window.count("\n", position, start)
        if window.startswith("]" if in_array else "[", start):
            in_array, position = not in_array, start + 1
            continue
        here = LogRecord(path, line, None, item + 1 if in_array else 0)
        try:
            position = find_end(window, start)[1]
            value = _parse(window[start:position].encode())
        except RecursionError:
            raise here.error(_TOO_DEEP) from None
        except ValueError as error:
            held = len(window) - start
            if held > MAX_RECORD_BYTES:
                raise here.error(f"the JSON is damaged, or {TOO_LONG}") from None
            if more := reader.read(max(_CHUNK_BYTES, min(held, MAX_RECORD_BYTES + 1 - held))):
                window, position = window[start:] + more, 0
                continue
            if held == 0 and not in_array:
                return
            line += window.count("\n", start, getattr(error, "pos", start))
            problem = _not_json(error) if held else "the file ends before its array does. Add the last ']'."
            raise here._replace(line=line).error(problem) from None
        yield LogRecord(path, line, value, here.item)
        line += window.count("\n", start, position)
        item += 1


def _parse(text: bytes) -> Any:
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError:
        # Real logs bend JSON in two ways: Python writes NaN, and JavaScript cuts emoji in half.
        value = json.loads(text.decode(), parse_constant=lambda _: None)
        value = orjson.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    if len(text) > 2 * MAX_NESTING and text.count(b"[") + text.count(b"{") > MAX_NESTING:
        try:
            orjson.dumps(value)
        except orjson.JSONEncodeError:
            raise RecursionError from None
    return value


def _not_json(error: ValueError) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "this is not UTF-8 text. Save the file as UTF-8."
    reason = getattr(error, "msg", "a number is too long")
    return f"this is not valid JSON ({reason}). Repair or remove the line."
