"""Which of the given files hold requests, and in what format."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from prefixlab.base.errors import InputError, suggest
from prefixlab.base.files import open_bytes
from prefixlab.base.spelling import spelled
from prefixlab.workload.files.log_records import LogRecord, list_files, looks_like_json, read_records
from prefixlab.workload.prompts.formats import PROMPT_FORMATS, recognise_prompt_format
from prefixlab.workload.readers.block_traces import TRACE_READERS, trace_format
from prefixlab.workload.readers.spreadsheets import find_header, read_rows
from prefixlab.workload.readers.usage.producers import USAGE_FORMATS
from prefixlab.workload.readers.usage.table import usage_format

_AGENT_LOGS = {"claude_code", "codex"}
_AGENT_SCRATCH = {"tool-results", "file-history"}
_LOG_SUFFIXES = {".jsonl", ".ndjson"}
_TABLE_SUFFIXES = {".csv", ".tsv"}
_NOT_JSON_OR_CSV = (
    "does not start with JSON, nor has it a CSV header with input_tokens and another known column"
)


def format_named(typed: str) -> str:
    names = [*USAGE_FORMATS, *TRACE_READERS, *PROMPT_FORMATS, "workload"]
    name = spelled(typed).removesuffix("_jsonl")
    if name not in names:
        raise InputError(f"There is no format {typed!r}. {suggest(name, names)}")
    return USAGE_FORMATS[name].name if name in USAGE_FORMATS else name


def kind_of(format: str) -> str:
    """The reader of a format. Formats with the same reader can be read together."""
    if format in USAGE_FORMATS:
        return "usage"
    return format if format in (*TRACE_READERS, "workload") else "prompts"


def choose_files(given: list[Path], forced: str | None, notes: list[str]) -> dict[Path, str]:
    """The files to read, with their formats, which are all of one kind."""
    is_named = list_files(given)
    named = {path: forced or _named_format(path) for path in is_named if is_named[path]}
    found = {path: _found_format(path) for path in is_named if not is_named[path]}
    chosen = named | _wanted(found, forced)

    if not chosen:
        where = ", ".join(map(str, given)) or "an empty list of paths"
        raise InputError(f"There are no requests to read in {where}. Give a log, a trace or a CSV file.")
    example_of = {kind_of(format): f"{path} is {format}" for path, format in chosen.items()}
    if len(example_of) > 1:
        examples = " and ".join(example_of.values())
        raise InputError(
            f"{examples}, which cannot be read as one. Give fewer files, or choose with --format."
        )
    if skipped := [path.name for path in found if path not in chosen]:
        examples = ", ".join(skipped[:5]) + (" and more" if skipped[5:] else "")
        notes.append(f"Files skipped as unrelated or without requests: {len(skipped):,} ({examples}).")
    return {path: chosen[path] for path in is_named if path in chosen}


def records_of(path: Path, notes: list[str]) -> Iterator[LogRecord]:
    if not _is_json(path) and (header := find_header(path)):
        return read_rows(path, header, notes)
    return read_records(path, notes)


def _wanted(found: dict[Path, str | None], forced: str | None) -> dict[Path, str]:
    known = {path: format for path, format in found.items() if format}
    if forced:
        return {path: format for path, format in known.items() if format == forced}
    if _AGENT_LOGS.isdisjoint(known.values()):
        return known
    # An agent keeps whatever it has read or written beside its logs, and that may look like a log too.
    return {
        path: format
        for path, format in known.items()
        if format in USAGE_FORMATS and _AGENT_SCRATCH.isdisjoint(path.parts[-3:-1])
    }


def _named_format(path: Path) -> str:
    if not _start_of(path).strip():
        raise InputError(f"{path} is empty. Check the path.")
    if not _is_json(path):
        if find_header(path):
            return "table"
        raise InputError(f"{path} {_NOT_JSON_OR_CSV}. Remove any text above the JSON, or rename the columns.")
    notes: list[str] = []
    if format := _json_format(path, notes):
        return format
    remedy = "Give responses with their usage, request bodies, transcripts or a block trace."
    raise InputError(" ".join([f"{path} holds no requests in a known format.", *notes, remedy]))


def _found_format(path: Path) -> str | None:
    """The format of a file found in a folder, or None to skip it. A damaged log is an error."""
    suffixes = {suffix.lower() for suffix in path.suffixes}
    try:
        if suffixes & _LOG_SUFFIXES or _is_json(path):
            return _json_format(path, [])
        return "table" if suffixes & _TABLE_SUFFIXES and find_header(path) else None
    except InputError:
        if suffixes & _LOG_SUFFIXES:
            raise
        return None


def _json_format(path: Path, notes: list[str]) -> str | None:
    if b"".join(_start_of(path).split()).startswith(b'{"record":"Workload"'):
        return "workload"
    # Usage gets a head start, since a log may hold each request on the line before its response.
    unclaimed = []
    for record in read_records(path, notes):
        if format := trace_format(record.value) or usage_format(record):
            return format
        unclaimed.append(record.value)
        if len(unclaimed) == 20:
            if format := _prompt_format(unclaimed):
                return format
            unclaimed.clear()
    return _prompt_format(unclaimed)


def _prompt_format(values: list[Any]) -> str | None:
    return next(filter(None, map(recognise_prompt_format, values)), None)


def _is_json(path: Path) -> bool:
    return looks_like_json(_start_of(path))


def _start_of(path: Path) -> bytes:
    with open_bytes(path) as stream:
        return stream.read(2**16)
