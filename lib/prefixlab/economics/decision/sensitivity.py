"""What would change the answer: ranges, a tornado and a map."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import pandas as pd

from prefixlab.economics.decision.hosting import Deployment
from prefixlab.economics.decision.ledger import ApiBill, Ledger, Option, WhatIf
from prefixlab.records.prices import Rates

MAP_COLUMNS = ["api", "hit_rate", "utilisation", "gpu_usd_per_mtok", "api_usd_per_mtok", "cheapest"]
MAP_HIT_RATES = np.round(np.append(np.arange(0, 1, 0.05), 0.99), 2)
MAP_UTILISATIONS = np.array([0.001, 0.002, 0.005, 0.01, 0.02, 0.05, *np.round(np.arange(0.1, 1.01, 0.1), 1)])


class Swing(NamedTuple):
    assumption: str  # a field of WhatIf
    label: str
    base: float  # as the label shows it
    low: float  # values of the WhatIf field
    high: float
    # An error that moves every option together says nothing about their order, and stays out of the ranges.
    in_range: bool

    def ends(self) -> list[WhatIf]:
        return [WhatIf(**{self.assumption: value}) for value in (self.low, self.high)]

    def shown(self, value: float) -> float:
        return 100 * value if self.assumption == "frontier_success" else self.base * value


def swings(ledger: Ledger) -> list[Swing]:
    assumed, gpu, scaling = ledger.assumptions, ledger.gpu_price, ledger.scaling
    hours, margin = assumed.working_hours_per_month, assumed.success_margin
    pool, most_hours = assumed.pool_utilisation, min(2, assumed.paid_hours / hours)
    return [
        Swing("users", "Users", scaling.users, 0.5, 2, False),
        Swing("working_hours", "Working hours a month", hours, 0.5, most_hours, False),
        Swing("output_length", "Output length (× the log's)", 1, 0.5, 2, False),
        Swing("repair", "Repair time (minutes a task)", assumed.repair_minutes, 0.5, 2, False),
        Swing("api_prices", "API prices and token counts (× list)", 1, 0.85, 1.15, True),
        Swing("gpu_price", "GPU price ($/hour)", gpu.usd_per_hour, gpu.low_factor, gpu.high_factor, True),
        Swing("throughput", "GPU throughput (× modelled)", 1, 0.8, 1.25, True),
        Swing("power", "Power ($/kWh)", assumed.power_usd_per_kwh, 0.5, 2, True),
        Swing("pool_utilisation", "Pool utilisation", pool, 0.7, min(1.3, 1 / pool), True),
        Swing("operations", "Operations (hours a month)", assumed.operations_hours_per_month, 0.5, 2, True),
        Swing("frontier_success", "Frontier success rate (± points)", 0, -margin, margin, True),
    ]


def cost_range(ledger: Ledger, option: Option) -> tuple[float, float]:
    """An option's lowest and highest likely cost. Independent errors add in quadrature on each side."""
    base_usd, factor = ledger.compared_usd(option), ledger.scaling.factor
    moves = [[-factor * option.bill.less_usd, factor * option.bill.more_usd]] + [
        [ledger.compared_usd(option, what_if) - base_usd for what_if in swing.ends()]
        for swing in swings(ledger)
        if swing.in_range
    ]
    less, more = (math.hypot(*(pick(0, *move) for move in moves)) for pick in (min, max))
    return max(base_usd - less, 0), base_usd + more


@dataclass(frozen=True)
class TornadoRow:
    """One assumption at three values, and at each the gap in USD a month: own GPUs minus the API."""

    assumption: str
    label: str
    low: float
    base: float
    high: float
    gap_low_usd: float
    gap_base_usd: float
    gap_high_usd: float
    flips: bool


def tornado(ledger: Ledger, own: Option, api: Option) -> list[TornadoRow]:
    """The assumptions that move the gap, the one that moves it most first."""

    def gap_usd(what_if: WhatIf) -> float:
        return ledger.compared_usd(own, what_if) - ledger.compared_usd(api, what_if)

    base_usd, widths = gap_usd(WhatIf()), {}
    for swing in swings(ledger):
        low_usd, high_usd = map(gap_usd, swing.ends())
        values = swing.shown(swing.low), swing.base, swing.shown(swing.high)
        gaps = low_usd, base_usd, high_usd
        flips = low_usd * base_usd < 0 or high_usd * base_usd < 0
        row = TornadoRow(swing.assumption, swing.label, *values, *gaps, flips)
        widths[row] = round(max(gaps) - min(gaps), 2)
    return sorted((row for row in widths if widths[row]), key=widths.__getitem__, reverse=True)


class Cheapest(StrEnum):
    API_UNCACHED = "API without caching"
    API_CACHED = "API with caching"
    OWN_GPUS = "own GPUs"


@dataclass(frozen=True)
class Rival:
    """An API on the map, for the requests that the GPUs could take from it."""

    name: str
    uncached: ApiBill
    rates: Rates
    repairs_saved_usd: float  # in the log, against the GPUs


def cheapest_map(ledger: Ledger, dedicated: Option, deployment: Deployment, rival: Rival) -> pd.DataFrame:
    """Per token, if both sides had the same hit rate and the planned fleet this utilisation.

    On the API every miss is written to the cache. On the GPUs a higher hit rate means less work per token.
    """
    hit_rate, utilisation = (grid.ravel() for grid in np.meshgrid(MAP_HIT_RATES, MAP_UTILISATIONS))
    month, logged_mtok = ledger.month(dedicated), deployment.requests["tokens"].sum() / 1e6

    planned_ms = deployment.work_ms(deployment.sizing.attempt.summary["hit_rate"])
    effort = np.tile([deployment.work_ms(each) / planned_ms for each in MAP_HIT_RATES], len(MAP_UTILISATIONS))
    standing_usd = ledger.standing_usd(month.gpus)
    running_usd = month.serving_usd - month.api_usd - standing_usd  # the power that the work draws
    fleet_usd = standing_usd * ledger.utilisation(dedicated) / utilisation + running_usd
    gpu_usd = effort * fleet_usd / ledger.scaling.factor + rival.repairs_saved_usd

    rates = rival.rates
    multiple = (hit_rate * rates.cache_read + (1 - hit_rate) * rates.cache_write) / (rates.input or math.inf)
    api_usd = rival.uncached.input_usd * np.minimum(multiple, 1) + rival.uncached.output_usd
    # Where writes cost nothing extra, a cache with a discount pays from its first hit: it wins the tie at 0.
    caching_pays = (multiple <= 1 + 1e-9) & (rates.cache_read < rates.input)
    best_api = np.where(caching_pays, Cheapest.API_CACHED, Cheapest.API_UNCACHED)
    cheapest = np.where(gpu_usd < api_usd, Cheapest.OWN_GPUS, best_api)
    columns = rival.name, hit_rate, utilisation, gpu_usd / logged_mtok, api_usd / logged_mtok, cheapest
    return pd.DataFrame(dict(zip(MAP_COLUMNS, columns, strict=True)))
