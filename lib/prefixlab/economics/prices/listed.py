"""Rates as genai-prices lists them, with the corrections in `params/rate_corrections.yaml`."""

import datetime
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

import genai_prices
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import (
    ConditionalPrice,
    ModelInfo,
    ModelPrice,
    Provider,
    StartDateConstraint,
    TieredPrices,
    TimeOfDateConstraint,
)

from prefixlab.base.yaml_files import bundled_yaml
from prefixlab.records.prices import RatePeriod, Rates, rate_names


def listed_prices(name: str, as_of: datetime.date) -> dict[str, Any]:
    """The fields of `ModelPrices` that the list gives for `name`; none if it lacks the model."""
    if (found := _look_up(name)) is None:
        return {}
    provider, model = found
    periods = _dated_periods(model) + _service_periods(model, as_of)
    sources = [f"genai-prices {genai_prices.__version__}"]
    region_factors: dict[str, float] = {}
    for fix in bundled_yaml("params/rate_corrections.yaml"):
        applies = re.search(fix["models"], f"{provider.id}:{model.id}")
        if applies and re.search(fix.get("asked_as", ""), name.lower()):
            periods = _corrected(periods, fix)
            region_factors |= fix.get("region_factors", {})
            sources.append(fix["source"])
    return {
        "provider": provider.id,
        "model_id": model.id,
        "source": "; ".join(sources),
        "periods": [period for period in periods if (period.from_date or as_of) <= as_of],
        "context_tokens": model.context_window,
        "region_factors": region_factors,
    }


def unknown_model_message(name: str) -> str:
    spellings: dict[str, str] = {}
    for provider in get_snapshot().providers:
        for model in provider.models:
            if provider.model_match and provider.model_match.is_match(model.id):
                spellings[model.id.lower()] = model.id
            else:
                spellings.setdefault(model.id.lower(), f"{provider.id}:{model.id}")
    nearest = get_close_matches(name.lower()[:200], spellings, n=1)
    guess = f" Did you mean {spellings[nearest[0]]!r}?" if nearest and spellings[nearest[0]] != name else ""
    return f"No price is known for the model {name!r}.{guess} An override can give its rates."


def _look_up(name: str) -> tuple[Provider, ModelInfo] | None:
    for provider, model in _matches(name.strip()):
        # Free tiers, and models sold by the hour or the image, have no rate for tokens.
        if all(listed.prices.input_mtok is not None for listed in _conditional_prices(model)):
            return provider, model
    return None


def _matches(name: str) -> Iterator[tuple[Provider, ModelInfo]]:
    """What `name` may mean, likeliest first."""
    provider_id, _, bare_name = name.partition(":")
    if not (bare_name and re.fullmatch(r"[\w-]+", provider_id)):  # Bedrock's own ids end in ":0"
        provider_id, bare_name = "", name
    bare_name = bare_name.removeprefix("models/")  # as Gemini's API spells its models
    # A log's provider may only be its wire format, so the model's own vendor is tried next.
    attempts = [(provider_id, bare_name), (None, name), (None, bare_name), ("litellm", bare_name)]
    if re.match(r"([a-z-]+\.)+[a-z]", bare_name):  # such as us.anthropic.claude-...
        attempts.append(("aws", bare_name))
    for provider in get_snapshot().providers:  # some listed ids do not match their own patterns
        if provider.id == provider_id:
            yield from ((provider, model) for model in provider.models if model.id == bare_name)
    for provider_ref, model_ref in attempts:
        with suppress(LookupError):
            yield get_snapshot().find_provider_model(model_ref, None, provider_ref, None)


def _conditional_prices(model: ModelInfo) -> list[ConditionalPrice]:
    return model.prices if isinstance(model.prices, list) else [ConditionalPrice(prices=model.prices)]


def _dated_periods(model: ModelInfo) -> list[RatePeriod]:
    periods: list[RatePeriod] = []
    for listed in _conditional_prices(model):
        when: dict[str, Any] = {}
        match listed.constraint:
            case StartDateConstraint(start_date=start_date) if periods:  # the first is also the fallback
                when["from_date"] = start_date
            case TimeOfDateConstraint(start_time=start, end_time=end):
                when["utc_hours"] = (_utc_hour(start), _utc_hour(end))
        periods.append(RatePeriod(tiers=_tiers(listed.prices), **when))
    return periods


def _service_periods(model: ModelInfo, as_of: datetime.date) -> list[RatePeriod]:
    """Batch, priority and the like, at the rates of `as_of`: the list keeps no history of them."""
    noon = datetime.datetime.combine(as_of, datetime.time(12), datetime.UTC)
    conditions = [variant.when for variant in model.price_variants or () if len(variant.when) == 1]
    contexts = {service: when for when in conditions for service in when.values()}
    return [
        RatePeriod(tiers=_tiers(model.get_prices(noon, context)), service_tier=service)
        for service, context in contexts.items()
    ]


def _utc_hour(time: datetime.time) -> float:
    offset = time.utcoffset() or datetime.timedelta()
    return (time.hour + time.minute / 60 - offset.total_seconds() / 3600) % 24


def _tiers(listed: ModelPrice) -> tuple[Rates, ...]:
    """genai-prices tiers each rate on its own; here one tier holds all the rates for a prompt size."""

    def rate(key: str, above: int) -> float | None:
        price = getattr(listed, key, None)
        if isinstance(price, TieredPrices):
            price = [price.base, *(tier.price for tier in price.tiers if tier.start <= above)][-1]
        return None if price is None else float(price)

    tiered = [price for price in vars(listed).values() if isinstance(price, TieredPrices)]
    tiers = []
    for above in sorted({0, *(tier.start for price in tiered for tier in price.tiers)}):
        rates = {name: rate(f"{name}_mtok", above) for name in rate_names()}
        # Tokens without a rate of their own are ordinary input. Embedding models have no output.
        fields = {"cache_read": rates["input"], "cache_write": rates["input"], "output": 0}
        fields |= {name: value for name, value in rates.items() if value is not None}
        fields["per_request_usd"] = (rate("requests_kcount", above) or 0) / 1000
        tiers.append(Rates.model_validate(fields | {"above_input_tokens": above}))
    return tuple(tiers)


def _corrected(periods: list[RatePeriod], fix: Mapping[str, Any]) -> list[RatePeriod]:
    def new_rates(tier: Rates) -> dict[str, float]:
        multiples = {name: tier.input * times for name, times in fix.get("times_input", {}).items()}
        return multiples | fix.get("usd", {})

    def corrected(period: RatePeriod) -> RatePeriod:
        return period.with_rates(new_rates, **(fix.get("peak_hours", {}) if period.utc_hours else {}))

    if "from_date" not in fix:
        return [corrected(period) for period in periods]
    standard = [period for period in periods if period.is_standard]
    added = corrected(standard[-1]).model_copy(update={"from_date": fix["from_date"]})
    return [*standard, added, *(period for period in periods if not period.is_standard)]
