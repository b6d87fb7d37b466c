"""Freeze the Prices of a run: listed rates, the user's overrides, and each model's contracts."""

import datetime
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import Field, NonNegativeFloat, ValidationError

from prefixlab.base.errors import InputError
from prefixlab.base.schema import Frozen
from prefixlab.contracts import contracts_for
from prefixlab.contracts.lookup import explain_invalid
from prefixlab.economics.bills import price_names
from prefixlab.records.prices import CACHE_RATES, ModelPrices, Prices, RatePeriod, Rates
from prefixlab.records.workload import Workload


class RateOverride(Frozen):
    """The user's base rates for one model, in USD per million tokens, and optionally its contract.

    Size tiers and peak hours keep their ratio to the base rate, and cache rates that are not given keep
    their ratio to the input rate.
    """

    input: NonNegativeFloat | None = Field(default=None, description="Uncached input")
    output: NonNegativeFloat | None = Field(default=None, description="Output")
    cache_read: NonNegativeFloat | None = Field(default=None, description="Cache reads")
    cache_write: NonNegativeFloat | None = Field(default=None, description="Cache writes, shortest lifetime")
    cache_write_1h: NonNegativeFloat | None = Field(default=None, description="One-hour cache writes")
    cache_write_12h: NonNegativeFloat | None = Field(default=None, description="Twelve-hour cache writes")
    storage_per_hour: NonNegativeFloat | None = Field(default=None, description="An hour of storage")
    contract: str | None = Field(default=None, description="The name of the cache rules to use")


Overrides = Mapping[str, RateOverride | Mapping[str, Any]]


class UnknownModelError(InputError):
    """Neither genai-prices nor an override has a price for the model."""


def resolve_prices(
    models: Iterable[str],
    *,
    as_of: datetime.date | None = None,
    overrides: Overrides | None = None,
    contracts_file: str | Path | None = None,
) -> Prices:
    """The rates and contracts of `models`, each `model` or `provider:model`, on `as_of` (default: today)."""
    as_of = as_of or datetime.datetime.now(datetime.UTC).date()
    names = [models] if isinstance(models, str) else models
    for name in overrides or {}:  # a mistyped model would otherwise be passed over in silence
        _resolve(name, as_of, overrides or {}, contracts_file)
    resolved = {name: _resolve(name, as_of, overrides or {}, contracts_file) for name in names}
    return Prices(as_of=as_of, models=resolved)


def resolve_logged_prices(
    workload: Workload,
    *,
    also: Iterable[str] = (),
    as_of: datetime.date | None = None,
    overrides: Overrides | None = None,
    contracts_file: str | Path | None = None,
) -> Prices:
    """The prices of every model in the log, and of `also`. Logged models without one go to `unknown`."""
    asked = resolve_prices(also, as_of=as_of, overrides=overrides, contracts_file=contracts_file)
    models, unknown = dict(asked.models), {}
    for name in price_names(workload.requests).dropna().unique():
        try:
            models[name] = _resolve(name, asked.as_of, overrides or {}, contracts_file)
        except UnknownModelError as error:
            unknown[name] = str(error)
    return Prices(as_of=asked.as_of, models=models, unknown=unknown)


def _resolve(
    name: str, as_of: datetime.date, overrides: Overrides, contracts_file: str | Path | None
) -> ModelPrices:
    # Importing genai-prices takes half a second, which a run from frozen Prices never needs.
    from prefixlab.economics.prices.listed import listed_prices, unknown_model_message

    fields = listed_prices(name, as_of)
    override = _override_for([name, name.partition(":")[2], fields.get("model_id", name)], overrides)
    own_rates = override.model_dump(exclude_none=True, exclude={"contract"})
    own_source = f"your override of {', '.join(own_rates)}"
    if not fields:
        if not {"input", "output"} <= own_rates.keys():
            raise UnknownModelError(unknown_model_message(name))
        no_discount = {"cache_read": own_rates["input"], "cache_write": own_rates["input"]}
        periods = [RatePeriod(tiers=(Rates(**no_discount | own_rates),))]
        fields = {"provider": "own", "model_id": name, "source": own_source, "periods": periods}
    elif own_rates:
        fields["periods"] = _overridden(fields["periods"], own_rates)
        fields["source"] += f"; {own_source}"

    listed_as = f"{fields['provider']}:{fields['model_id']}"
    contracts = contracts_for(listed_as, contracts_file, name=override.contract)
    return ModelPrices(name=name, date=as_of, contracts=contracts, **fields)


def _override_for(spellings: list[str], overrides: Overrides) -> RateOverride:
    """An override that names no provider, or no release date, applies to all of them."""
    name = next((spelling for spelling in spellings if spelling in overrides), "")
    try:
        return RateOverride.model_validate(overrides.get(name, {}))
    except ValidationError as error:
        raise InputError(f"In the rates of {name!r}, {explain_invalid(error, RateOverride)}") from error


def _overridden(periods: list[RatePeriod], own_rates: dict[str, float]) -> list[RatePeriod]:
    """The current periods at the user's rates, which hold for every date."""
    current = max(index for index, period in enumerate(periods) if period.is_standard)
    base = periods[current].tiers[0]
    if "input" in own_rates and base.input:
        listed = base.model_dump(include=set(CACHE_RATES), exclude_none=True)
        factor = own_rates["input"] / base.input
        own_rates = {name: rate * factor for name, rate in listed.items()} | own_rates

    def scaled(tier: Rates) -> Rates:
        changes = {}
        for name, rate in own_rates.items():
            like = name if getattr(base, name) else "input"
            changes[name] = rate * getattr(tier, like) / getattr(base, like) if getattr(base, like) else rate
        return tier.model_copy(update=changes)

    return [
        period.model_copy(update={"tiers": tuple(map(scaled, period.tiers)), "from_date": None})
        for period in periods[current:]
    ]
