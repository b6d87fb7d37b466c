"""Look up rates: `listed` reads genai-prices, and `resolve` adds the user's overrides and the contracts."""

from prefixlab.economics.prices.resolve import (
    Overrides,
    RateOverride,
    UnknownModelError,
    resolve_logged_prices,
    resolve_prices,
)

__all__ = ["Overrides", "RateOverride", "UnknownModelError", "resolve_logged_prices", "resolve_prices"]
