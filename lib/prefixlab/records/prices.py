"""The rates and cache rules of one run, frozen so that a rerun on any day gives the same bill."""

import datetime
from pathlib import Path
from typing import Self

import pandas as pd
from pydantic import Field, NonNegativeFloat

from prefixlab.base.errors import InputError, suggest
from prefixlab.base.schema import Frozen
from prefixlab.contracts import Contract
from prefixlab.records.saved import open_record, save_record

CACHE_RATES = ("cache_read", "cache_write", "cache_write_1h", "cache_write_12h")


class Rates(Frozen):
    """USD per million tokens. None means that the provider does not sell it, or its price is unknown."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cache_read: NonNegativeFloat
    cache_write: NonNegativeFloat  # replaces the input rate; for the shortest lifetime
    cache_write_1h: NonNegativeFloat | None = None
    cache_write_12h: NonNegativeFloat | None = None
    storage_per_hour: NonNegativeFloat | None = None
    per_request_usd: NonNegativeFloat = 0
    above_input_tokens: int = 0  # a size tier: a longer prompt pays these rates on all of its tokens


class RatePeriod(Frozen):
    """Size tiers, and when they apply. Of the periods that cover a request, the last one counts."""

    tiers: tuple[Rates, ...] = Field(min_length=1)  # smallest first
    from_date: datetime.date | None = None
    utc_hours: tuple[float, float] | None = None  # peak hours of each day, from and until
    weekdays_only: bool = False
    service_tier: str | None = None  # "batch", "priority", ...

    @property
    def is_standard(self) -> bool:
        return self.utc_hours is None and self.service_tier is None


class ModelPrices(Frozen):
    name: str  # as the user or the log spells it
    provider: str
    model_id: str
    source: str
    date: datetime.date
    periods: tuple[RatePeriod, ...] = Field(min_length=1)  # none starts after `date`
    contracts: tuple[Contract, ...] = Field(min_length=1)  # the first is the default
    context_tokens: int | None = None
    region_factors: dict[str, float] = Field(default={})  # on every rate, by the log's `inference_geo`

    def rates(self, input_tokens: int = 0) -> Rates:
        """What a prompt of this size pays on `date`, for standard service outside peak hours."""
        tiers = [period for period in self.periods if period.is_standard][-1].tiers
        return [tiers[0], *(tier for tier in tiers if input_tokens > tier.above_input_tokens)][-1]


class Prices(Frozen):
    as_of: datetime.date
    models: dict[str, ModelPrices]
    unknown: dict[str, str] = Field(default={})  # logged models without a price, and what to tell the user

    def __getitem__(self, name: str) -> ModelPrices:
        if name not in self.models:
            absent = f"These Prices do not hold the model {name!r}. {suggest(name, self.models)}"
            raise InputError(self.unknown.get(name, absent))
        return self.models[name]

    def table(self) -> pd.DataFrame:
        """One row for each model: its base rates, its default contract, and where both come from."""
        return pd.DataFrame(
            {
                "model": name,
                **model.rates().model_dump(exclude={"above_input_tokens", "per_request_usd"}),
                "source": model.source,
                "date": model.date.isoformat(),
                "contract": model.contracts[0].name,
                "minimum_tokens": model.contracts[0].minimum_tokens,
                "contract_source": model.contracts[0].source,
                "contract_date": model.contracts[0].date.isoformat(),
            }
            for name, model in self.models.items()
        )

    def save(self, path: str | Path) -> None:
        save_record(path, "Prices", self.model_dump(mode="json"))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        with open_record(path, "Prices") as fields:
            return cls.model_validate(fields)
