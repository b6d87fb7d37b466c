"""Prefix KV reuse on Hugging Face models: shown, measured, priced and reported.

Names load on first use, so that pricing a log never waits for torch.
"""

from importlib import import_module
from typing import Any

_HOME_OF = {
    "Engine": "prefixlab.engine",
    "Reply": "prefixlab.engine",
    "Request": "prefixlab.engine",
    "InputError": "prefixlab.base.errors",
    "Measurement": "prefixlab.records.measurement",
    "Prices": "prefixlab.records.prices",
    "Workload": "prefixlab.records.workload",
}

__all__ = list(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'prefixlab' has no attribute {name!r}")
    return getattr(import_module(_HOME_OF[name]), name)


def __dir__() -> list[str]:
    return __all__
