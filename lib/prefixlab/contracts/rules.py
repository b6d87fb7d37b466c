"""A provider's cache rules as data. `params/contracts.yaml` explains each field to the user."""

import datetime
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from prefixlab.base.schema import Frozen


class Lifetime(Frozen):
    seconds: PositiveFloat | None  # None: entries never expire
    renewed_for_s: NonNegativeFloat | None = None  # by a read; None: the whole lifetime again
    write_rate: Literal["cache_write", "cache_write_1h", "cache_write_12h"] = "cache_write"


class Assumption(Frozen):
    """A rule that the provider does not state, with the readings least and most kind to the cache."""

    says: str
    worst: dict[str, Any] = {}  # fields of the Contract
    best: dict[str, Any] = {}


class Contract(Frozen):
    name: str
    source: str
    date: datetime.date
    lifetimes: tuple[Lifetime, ...] = Field(min_length=1)  # shortest first
    minimum_tokens: NonNegativeInt = 0

    # Where entries are stored.
    max_breakpoints: NonNegativeInt = 0  # at the client's markers
    interval_tokens: NonNegativeInt = 0  # at every multiple of this
    stores_prompt_end: bool = False
    stores_common_prefix: bool = False  # once two prompts have shown it
    stores_first_message: bool = False  # beside a marker at the prompt's end
    stored_objects: bool = False  # the client creates each entry whole, and rents its storage

    # What a request can read.
    lookback_positions: NonNegativeInt | None = None  # behind a marker, itself included; None: no limit
    visible_after_s: NonNegativeFloat = 0  # where the Workload has no first-token time
    holdback_tokens: NonNegativeInt = 0  # a request that adds fewer tokens loses this many from its read
    recomputes_last_token: bool = False
    prewarm: bool = False  # a request can write or renew an entry without paying for output

    assumptions: dict[str, Assumption] = {}

    def changed(self, fields: dict[str, Any]) -> Self:
        return self.model_validate(self.model_dump() | fields)

    def assuming(self, case: Literal["worst", "best"]) -> Self:
        """This contract with every assumption at one end of its range."""
        fields: dict[str, Any] = {}
        for assumption in self.assumptions.values():
            fields |= getattr(assumption, case)
        return self.changed(fields)
