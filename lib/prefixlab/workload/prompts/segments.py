"""The pieces of a prompt, and a name for their stable part that is safe to log."""

import hmac
from dataclasses import dataclass
from typing import Any

import orjson

from prefixlab.base.errors import InputError

MIN_KEY_BYTES = 16


@dataclass(frozen=True)
class Segment:
    """Text, or any JSON value. A stable one is the same in many requests; a volatile one is not."""

    content: Any
    stable: bool
    name: str = ""  # stable segments with a name, such as documents, are sorted by it

    @property
    def text(self) -> str:
        return self.content if isinstance(self.content, str) else canonical_json(self.content).decode()


def canonical_json(value: Any) -> bytes:
    """The same bytes for equal values, in whichever order their keys were set."""
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    except orjson.JSONEncodeError as error:
        raise InputError(f"A prompt must be text or plain JSON ({error}). Convert it first.") from None


def prefix_version(stable_parts: Any, key: bytes) -> str:
    """A short name that changes with the prefix. The key stops others from testing guesses at it."""
    if not isinstance(key, bytes) or len(key) < MIN_KEY_BYTES:
        raise InputError(f"The key must be {MIN_KEY_BYTES} or more secret bytes: secrets.token_bytes(32).")
    return hmac.new(key, canonical_json(stable_parts), "sha256").hexdigest()[:16]
