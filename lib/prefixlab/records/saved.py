"""A record on disk: versioned JSON, gzipped if the name ends in `.gz`, and never half written."""

import gzip
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson

from prefixlab.base.errors import InputError
from prefixlab.base.files import open_bytes, write_atomically
from prefixlab.records.migrations import upgrade_from_1

FORMAT_VERSION = 2


def save_record(path: str | Path, record: str, fields: Mapping[str, Any]) -> None:
    path = Path(path)
    document = {"record": record, "format_version": FORMAT_VERSION, **fields}
    content = orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE)
    write_atomically(path, gzip.compress(content, 1, mtime=0) if path.suffix == ".gz" else content)


def check_replaceable(path: Path, record: str) -> None:
    """Refuse an existing file, unless it is empty or prefixlab saved it as a `record`."""
    if path.is_file():
        with open_bytes(path) as stream:
            start = stream.read(64)
        if start and not start.startswith(f'{{"record":"{record}"'.encode()):
            raise InputError(f"{path} is not a saved {record}, and would be lost. Give --out another file.")


@contextmanager
def open_record(path: str | Path, record: str) -> Iterator[dict[str, Any]]:
    """The fields that `save_record` wrote. A missing or mistyped one, met in the block, is bad input."""
    path = Path(path)
    try:
        with open_bytes(path) as stream:
            fields = orjson.loads(stream.read())
    except orjson.JSONDecodeError as error:
        raise InputError(f"Cannot read {path} as a saved {record}: {error}") from error
    if not isinstance(fields, dict) or fields.pop("record", None) != record:
        raise InputError(f"{path} is not a saved {record}. Give a file that prefixlab wrote as one.")
    if (version := fields.pop("format_version", None)) not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{path} has format version {version}, not {FORMAT_VERSION}. Upgrade prefixlab.")
    try:
        if version == 1:
            upgrade_from_1(record, fields)
        yield fields
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is a damaged {record} ({error!r}). Restore it or make it again.") from error
