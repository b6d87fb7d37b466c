"""Look up rates: `listed` reads genai-prices, and `resolve` adds the user's overrides and the contracts."""

from prefixlab.economics.prices.resolve import (
    RateOverride,
    UnknownModelError,
    resolve_logged_prices,
    resolve_prices,
)

__all__ = ["RateOverride", "UnknownModelError", "resolve_logged_prices", "resolve_prices"]
