"""Read a user's file, write one safely, and find those that ship with the package."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO
from uuid import uuid4

from prefixlab.base.errors import InputError

MAX_GZIP_RATIO = 500  # logs shrink 5 to 100 times, and a file of one repeated byte 1,000 times

_CHUNK_BYTES = 2**20
_PACKAGE = Path(__file__).parents[1]


def bundled(relative_path: str) -> Path:
    """A shipped file or folder, such as `params/models`: inside a wheel, or at a checkout's root."""
    root = _PACKAGE if (_PACKAGE / "params").is_dir() else _PACKAGE.parents[1]
    return root / relative_path


def write_atomically(path: Path, content: bytes) -> None:
    """After a crash or a full disk, `path` holds the old content or the new, never a mixture."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid4().hex}.partial")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """The content of a plain or gzipped file, after any byte-order mark. Failures become InputErrors."""
    try:
        with path.open("rb") as file:
            gzipped = file.peek(2).startswith(b"\x1f\x8b")
            stream = io.BufferedReader(_Unzipped(path, file), _CHUNK_BYTES) if gzipped else file
            if stream.peek(3).startswith(codecs.BOM_UTF8):
                stream.read(3)
            yield stream
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is a damaged or unfinished gzip file ({error}). Copy it again.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in Excel).") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except MemoryError as error:
        raise InputError(f"{path} does not fit in memory. Split it, or write one request a line.") from error


class _Unzipped(io.RawIOBase):
    """A gzip stream that stops as soon as it proves to be a bomb."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self._path = path
        self._file = file
        self._content = gzip.GzipFile(fileobj=file)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._content.tell() > 4 * _CHUNK_BYTES + MAX_GZIP_RATIO * self._file.tell():
            raise InputError(
                f"{self._path} expands to more than the limit of {MAX_GZIP_RATIO} times its size. "
                "If it is a real log, unzip it first."
            )
        return self._content.readinto(buffer)
