"""The one exception that means "the user can fix this"."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message names the file, line or parameter, and the remedy."""


def suggest(typed: str, choices: Iterable[str]) -> str:
    """A sentence for an error message: the nearest choice, or all of them if none is near."""
    choices = sorted(choices)
    if nearest := get_close_matches(typed.lower(), choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(choices)}."
