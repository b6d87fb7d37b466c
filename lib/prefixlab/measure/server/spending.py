"""Estimate a paid run, bill each of its requests, and stop before the cap."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import pandas as pd

from prefixlab.base.errors import InputError
from prefixlab.base.tokens import most_tokens
from prefixlab.base.units import billed, usd
from prefixlab.economics.bills import bill
from prefixlab.economics.prices import UnknownModelError, resolve_prices
from prefixlab.measure.endpoint import Endpoint
from prefixlab.measure.target import RATE_LIMIT, Call, Result, Stop
from prefixlab.records.prices import Prices

COUNTS = ["input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"]
HIDDEN_PROMPT_TOKENS = 500  # a template, and the instructions that a provider adds for tools


def find_prices(endpoint: Endpoint, model: str) -> Prices | None:
    """The model's prices, or None if requests are free. A remote server is paid unless the user says not."""
    if endpoint.is_free and not endpoint.price:
        return None
    try:
        prices = resolve_prices([endpoint.price or model])
    except UnknownModelError:
        if endpoint.price:
            raise
        if endpoint.is_loopback:
            return None
        raise InputError(
            f"No price is known for {model!r}, so spending at {endpoint.host} could not be capped. "
            "Name a model to bill it as with --price, or say that the server is yours with --self-hosted."
        ) from None
    return resolve_prices([*prices.models, endpoint.other_model]) if endpoint.other_model else prices


class Budget:
    """Spending on one endpoint. A request whose cost is unknown counts at the most it could have cost."""

    def __init__(self, prices: Prices, max_usd: float) -> None:
        self.max_usd = max_usd
        self.spent_usd = 0.0
        self.model = next(iter(prices.models))  # any other is named by the calls that use it
        self.minimum_prefix_tokens = prices[self.model].contracts[0].minimum_tokens
        self._prices = prices

    def estimate_usd(self, sizes: Iterable[tuple[int, int]]) -> float:
        """The cost of these (input, output) tokens if nothing is ever read from the cache."""
        return sum(self._without_reads_usd(self.model, *size) for size in sizes)

    def check(self, calls: Sequence[Call]) -> None:
        if self.spent_usd + sum(map(self._most_usd, calls)) > self.max_usd:
            raise Stop(
                f"Stopped after spending at most {billed(self.spent_usd)}: the next requests could have "
                f"passed the cap of {usd(self.max_usd)}. Raise it with --max-usd."
            )

    def charge(self, call: Call, result: Result) -> Result:
        """`result` with its cost, where the counts determine one."""
        if result.failure == RATE_LIMIT:
            return result
        counts = pd.DataFrame([{name: getattr(result, name) for name in COUNTS}], dtype="Int64")
        cost_usd = bill(counts, self._prices, model=call.model or self.model)["cost_usd"].item()
        if not pd.isna(cost_usd):
            self.spent_usd += cost_usd
            return replace(result, cost_usd=cost_usd)
        if result.input_tokens is None or result.output_tokens is None:
            self.spent_usd += self._most_usd(call)
        else:
            model = call.model or self.model
            self.spent_usd += self._without_reads_usd(model, result.input_tokens, result.output_tokens)
        return result

    def _most_usd(self, call: Call) -> float:
        tokens = most_tokens(f"{call.prefix} {call.suffix}") + HIDDEN_PROMPT_TOKENS
        return self._without_reads_usd(call.model or self.model, tokens, call.output_tokens)

    def _without_reads_usd(self, model: str, input_tokens: int, output_tokens: int) -> float:
        rates = self._prices[model].rates(input_tokens)
        input_usd = max(rates.cost_usd(input=input_tokens), rates.cost_usd(cache_write=input_tokens))
        return input_usd + rates.cost_usd(output=output_tokens) + rates.per_request_usd
