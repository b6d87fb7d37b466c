"""When a cache pays, in closed form. Prices may be in any one unit, such as multiples of the input rate."""

import math

import pandas as pd

from prefixlab.records.prices import Prices, Rates


def break_even_uses(write: float, read: float, uncached: float = 1.0) -> float:
    """Caching saves money above this many uses of a prefix, the first included. Infinity means never.

    N uses cost `write + (N - 1) * read` with a cache and `N * uncached` without.
    """
    return (write - read) / (uncached - read) if read < uncached else math.inf


def first_saving_use(write: float, read: float, uncached: float = 1.0) -> int | None:
    """The first use after which the cached total is lower, or None if there is none."""
    uses = break_even_uses(write, read, uncached)
    # Rounding keeps an exact tie, which saves nothing, from passing as 1.999...
    return max(1, math.floor(round(uses, 9)) + 1) if math.isfinite(uses) else None


def break_even_table(prices: Prices) -> pd.DataFrame:
    """A row for each model and lifetime of its default contract, with prices as multiples of the input's."""
    rows = []
    for name, model in prices.models.items():
        rates = model.rates()
        for lifetime in model.contracts[0].lifetimes:
            if rates.input and (write_rate := rates.by_name().get(lifetime.write_rate)) is not None:
                write, read = write_rate / rates.input, rates.cache_read / rates.input
                uses = break_even_uses(write, read), first_saving_use(write, read)
                rows.append((name, lifetime.seconds, write, read, *uses))
    columns = ["model", "ttl_s", "write_multiple", "read_multiple", "break_even_uses", "first_saving_use"]
    return pd.DataFrame(rows, columns=columns).astype({"first_saving_use": "Int64"})


def prefix_cost_usd(rates: Rates, prefix_tokens: int, uses: int, writes: int = 1) -> float:
    """The cost of a cached prefix that is used `uses` times, of which `writes` find it absent."""
    return rates.cost_usd(cache_write=writes * prefix_tokens, cache_read=(uses - writes) * prefix_tokens)


def trim_pays_after(deleted_tokens: int, surviving_tokens: int, write: float, read: float) -> float:
    """Further requests needed to repay deleting history, which forces a rewrite of all that follows it."""
    saved_per_request = deleted_tokens * read
    return surviving_tokens * (write - read) / saved_per_request if saved_per_request else math.inf
