"""Durations, counts and money, as a user types and reads them."""

import math
import re

from prefixlab.base.errors import InputError

_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_DURATION = re.compile(r"(\d+\.?\d*|\.\d+)\s*(ms|s|sec|seconds?|m|min|minutes?|h|hr|hours?|d|days?)?")


def parse_ttl_s(typed: str) -> float:
    if not (match := _DURATION.fullmatch(typed.strip().lower())):
        raise InputError(f"--ttl {typed!r} is not a duration. Write it like 300s, 5m or 1.5h.")
    unit = match[2] or "s"
    return round(float(match[1]) * _SECONDS_IN.get(unit, _SECONDS_IN[unit[0]]), 3)


def parse_rates(typed: list[str] | None, model: str | None = None) -> dict[str, dict[str, str]]:
    """Overrides by model, from `MODEL:NAME=USD`. With a default `model`, `NAME=USD` is enough."""
    overrides: dict[str, dict[str, str]] = {}
    for rate in typed or []:
        named, _, assignment = rate.rpartition(":")
        name, _, amount = assignment.partition("=")
        if not amount or not (owner := named or model):
            example = "input=3" if model else "MODEL:input=3"
            raise InputError(f"--rate {rate!r} needs a name and a price, like {example}.")
        overrides.setdefault(owner, {})[name] = amount
    return overrides


def usd(amount: float | None) -> str:
    if amount is None or math.isnan(amount):
        return "unknown"
    return f"${amount:.4f}" if 0 < amount < 1 else f"${amount:,.2f}"


def request_count(count: int) -> str:
    return f"{count:,} request{'' if count == 1 else 's'}"
