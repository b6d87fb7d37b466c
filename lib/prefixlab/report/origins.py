"""Where a run's inputs first came from: a name and a hash, never a path."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from prefixlab.records.saved import open_record, save_record

ORIGINS = "inputs.json"


@dataclass(frozen=True)
class Origin:
    name: str
    sha256: str
    generated: bool = False  # from a preset, whose numbers the hash is of


def origin_of(paths: list[Path], files: Iterable[Path] | None = None) -> Origin:
    """The origin of `paths`, which stand for `files`. A run folder's untouched copy has that of its original.

    The hash of one file is what `sha256sum` prints. That of several is the hash of their sorted hashes.
    """
    hashes = sorted(map(hash_of, files or paths))
    if len(hashes) == 1 and (listing := paths[0].absolute().with_name(ORIGINS)).is_file():
        with open_record(listing, "Inputs") as fields:
            if hashes[0] in fields["origin_of_copy"]:
                return Origin(**fields["origin_of_copy"][hashes[0]])
    name = without_home(", ".join(path.absolute().name for path in paths))
    return Origin(name, hashes[0] if len(hashes) == 1 else hash_of_text("".join(hashes)))


def save_origins(folder: Path, origin_of_copy: dict[Path, Origin]) -> None:
    by_hash = {hash_of(copy): asdict(origin) for copy, origin in origin_of_copy.items()}
    save_record(folder / ORIGINS, "Inputs", {"origin_of_copy": by_hash})


def hash_of_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def without_home(text: str) -> str:
    """With "~" for the home folder, also as Claude Code spells it in folder names: -home-ada-project."""
    parts = [re.escape(part) for part in Path.home().parts[1:]]
    return re.sub(r"(?<!\w)[-/\\]" + r"[-/\\]".join(parts) + r"\b", "~", text) if parts else text


def hash_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
