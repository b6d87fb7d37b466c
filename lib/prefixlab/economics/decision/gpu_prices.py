"""Which Measurement prices self-hosting, and what its GPU costs."""

import datetime
import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import yaml

from prefixlab.base.errors import InputError
from prefixlab.base.files import bundled
from prefixlab.economics.serving.server import OUR_ENGINE
from prefixlab.economics.serving.trust import DEFAULT_MEASUREMENT
from prefixlab.records.measurement import Measurement

QUOTE_RANGE = (0.9, 1.1)  # around a price that the user gives


@dataclass(frozen=True)
class GpuPrice:
    name: str
    usd_per_hour: float  # rent, or the purchase spread over its life
    source: str
    date: datetime.date | None  # of a listed price
    low_factor: float
    high_factor: float


def deployable(measurement: Measurement | None) -> Measurement:
    """`measurement` if it is of a server on GPUs, or else the bundled one of vLLM on an H100."""
    if measurement is None or measurement.device.gpus == 0 or measurement.engine.name == OUR_ENGINE:
        return Measurement.load(DEFAULT_MEASUREMENT)
    if measurement.device.gpus is None:
        raise InputError(
            f"The Measurement of {measurement.model.name} does not say how many GPUs the server has, so it "
            "cannot be priced. Measure again, stating their number and type."
        )
    return measurement


def listed_gpu(device_name: str) -> dict[str, Any]:
    """The entry of params/gpus.yaml for this device, with its `name`; empty if there is none."""
    for name, entry in _listed_gpus().items():
        if re.search(entry["devices"], device_name, re.IGNORECASE):
            return {"name": name, **entry}
    return {}


def rent_price(device_name: str, usd_per_hour: float) -> GpuPrice:
    """A listed rent keeps its source and the spread between vendors. Any other is the user's quote."""
    listed = listed_gpu(device_name)
    rents = {rent["usd_per_hour"]: rent for rent in listed.get("rents", [])}
    if rent := rents.get(usd_per_hour):
        source = f"{rent['vendor']}, on demand"
        spread = min(rents) / usd_per_hour, max(rents) / usd_per_hour
        return GpuPrice(listed["name"], usd_per_hour, source, rent["date"], *spread)
    return GpuPrice(listed.get("name", device_name), usd_per_hour, "your figure", None, *QUOTE_RANGE)


def purchase_price(device_name: str, purchase_usd: float, life_hours: float) -> GpuPrice:
    listed = listed_gpu(device_name)
    is_ours = purchase_usd == listed.get("purchase_usd")
    source = f"{'an assumed' if is_ours else 'your'} purchase price of ${purchase_usd:,.0f}"
    spread = (0.7, 1.3) if is_ours else QUOTE_RANGE
    return GpuPrice(listed.get("name", device_name), purchase_usd / life_hours, source, None, *spread)


@cache
def _listed_gpus() -> dict[str, dict[str, Any]]:
    return yaml.safe_load(bundled("params/gpus.yaml").read_bytes())
