"""Which Measurement prices self-hosting, and what its GPU costs."""

import datetime
import re
from dataclasses import dataclass
from typing import NamedTuple

from prefixlab.base.errors import InputError
from prefixlab.base.units import usd
from prefixlab.base.yaml_files import bundled_yaml
from prefixlab.records.measurement import DEFAULT_MEASUREMENT, Measurement

QUOTE_RANGE = (0.9, 1.1)  # around a price that the user gives


class Rent(NamedTuple):
    vendor: str
    usd_per_hour: float
    date: datetime.date


class GpuListing(NamedTuple):
    """An entry of `params/gpus.yaml`."""

    name: str
    rents: list[Rent]  # the first is the default
    purchase_usd: float | None = None
    watts: float | None = None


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
    if measurement is None or measurement.device.gpus == 0 or measurement.engine.in_process:
        return Measurement.load(DEFAULT_MEASUREMENT)
    if measurement.device.gpus is None:
        raise InputError(
            f"The Measurement of {measurement.model.name} does not say how many GPUs the server has, so it "
            "cannot be priced. Measure again, stating their number and type."
        )
    return measurement


def listed_gpu(device_name: str) -> GpuListing | None:
    for name, entry in bundled_yaml("params/gpus.yaml").items():
        if re.search(entry["devices"], device_name, re.IGNORECASE):
            rents = [Rent(**rent) for rent in entry["rents"]]
            return GpuListing(name, rents, entry.get("purchase_usd"), entry.get("watts"))
    return None


def rent_price(device_name: str, usd_per_hour: float) -> GpuPrice:
    """A rent with its source and range: the vendors' spread if it is listed, else that of a quote."""
    listed = listed_gpu(device_name) or GpuListing(device_name, [])
    rents = {rent.usd_per_hour: rent for rent in listed.rents}
    if rent := rents.get(usd_per_hour):
        spread = min(rents) / usd_per_hour, max(rents) / usd_per_hour
        return GpuPrice(listed.name, usd_per_hour, f"{rent.vendor}, on demand", rent.date, *spread)
    return GpuPrice(listed.name, usd_per_hour, "your figure", None, *QUOTE_RANGE)


def purchase_price(device_name: str, purchase_usd: float, life_hours: float) -> GpuPrice:
    listed = listed_gpu(device_name) or GpuListing(device_name, [])
    is_ours = purchase_usd == listed.purchase_usd
    source = f"{'an assumed' if is_ours else 'your'} purchase price of {usd(purchase_usd)}"
    spread = (0.7, 1.3) if is_ours else QUOTE_RANGE
    return GpuPrice(listed.name, purchase_usd / life_hours, source, None, *spread)
