"""What the isolation audit found, and the statistics that it rests on."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Self

import pandas as pd

from prefixlab.base.tables import table_to_json, typed_table
from prefixlab.measure.target import CLEARLY_FASTER
from prefixlab.records.saved import open_record, save_record

SIGNIFICANCE = 1e-8  # the paper's
FEWEST_TRIALS = 15  # with fewer, not even two fully separate distributions reach it


class Group(StrEnum):
    MISS = "miss"  # a new prompt
    OTHER_TENANT = "other tenant"  # one whose prefix the first tenant has sent
    SAME_TENANT = "same tenant"  # one whose prefix the timed tenant has sent itself
    WRITE = "write"  # the first tenant's own request, kept only if it failed


class Isolation(StrEnum):
    SHARED = "shared"
    NOT_DETECTED = "not detected"
    INCONCLUSIVE = "inconclusive"


AUDIT_COLUMNS = {
    "group": "string",
    "time_ms": "float64",
    "input_tokens": "Int64",
    "cache_read_tokens": "Int64",
    "failure": "string",
}


def timing_test(hit_ms: Collection[float], miss_ms: Collection[float]) -> tuple[float, float]:
    """The one-sided Kolmogorov-Smirnov distance, max(F_hit − F_miss), and its exact p-value."""
    from scipy.stats import ks_2samp  # slow to import

    if not (len(hit_ms) and len(miss_ms)):
        return math.nan, math.nan
    result = ks_2samp(hit_ms, miss_ms, alternative="greater", method="exact")
    return float(result.statistic), float(result.pvalue)


@dataclass(eq=False)
class Audit:
    samples: pd.DataFrame  # AUDIT_COLUMNS
    target: str
    model: str
    tenants: str  # "two keys", "two salts", ...
    prompt_tokens: int
    date: str
    # The first tenant's reads and times around the second's flood of new prompts.
    eviction: dict[str, float | None] = field(default_factory=dict)
    complete: bool = True
    notes: list[str] = field(default_factory=list)
    in_process: bool = False  # the target was prefixlab's own engine

    def __post_init__(self) -> None:
        self.samples = typed_table(self.samples, AUDIT_COLUMNS)

    def tests(self) -> pd.DataFrame:
        """Each kind of repeated prefix against the misses. `ks_distance`, from 0 to 1, is the effect size."""
        miss_ms, rows = self._answered(Group.MISS)["time_ms"], []
        for group in (Group.SAME_TENANT, Group.OTHER_TENANT):
            samples = self._answered(group)
            distance, p_value = timing_test(samples["time_ms"], miss_ms)
            rows.append(
                {
                    "group": group.value,
                    "samples": len(samples),
                    "p50_ms": samples["time_ms"].median(),
                    "p95_ms": samples["time_ms"].quantile(0.95),
                    "miss_p50_ms": miss_ms.median(),
                    "miss_p95_ms": miss_ms.quantile(0.95),
                    "ks_distance": distance,
                    "p_value": p_value,
                    "detected": p_value < SIGNIFICANCE,
                    "read_share": (samples["cache_read_tokens"] / samples["input_tokens"])
                    .astype(float)
                    .mean(),
                }
            )
        return pd.DataFrame(rows)

    @property
    def verdict(self) -> Isolation:
        """Whether the tenants share a cache, by timing or by a read that the target reported."""
        same, other = self.tests().to_dict("records")
        if other["detected"] or self._leaked_reads():
            return Isolation.SHARED
        # A near miss of the paper's very strict threshold is no reassurance.
        is_clear = same["detected"] and other["p_value"] > 0.001
        return Isolation.NOT_DETECTED if is_clear else Isolation.INCONCLUSIVE

    @property
    def conclusion(self) -> str:
        return " ".join(self.sentences())

    def sentences(self) -> list[str]:
        """The finding, and then what it rests on."""
        same, other = self.tests().to_dict("records")
        if not other["samples"] or math.isnan(other["p_value"]):
            return [
                "Inconclusive: too few requests were answered.",
                "No detection is not proof of isolation.",
            ]
        evidence = (
            f"A prefix that the first tenant had sent took a median of {other['p50_ms']:,.1f} ms, against "
            f"{other['miss_p50_ms']:,.1f} ms for a new one (D = {other['ks_distance']:.2f}, "
            f"p = {other['p_value']:.2g}, n = {other['samples']})."
        )
        if self.verdict == Isolation.SHARED:
            leaks = self._leaked_reads()
            reads = [f"The target itself reported a read on {leaks} of those requests."] if leaks else []
            return [f"The cache is shared, with {self.tenants}.", evidence, *reads]
        caveat = "No detection is not proof of isolation: other lengths, routes or loads may still leak."
        if self.verdict == Isolation.NOT_DETECTED:
            return [f"No sharing was detected between {self.tenants}.", evidence, caveat]
        why = (
            "the timing hints at sharing"
            if same["detected"]
            else "not even a tenant's own hits were detected"
        )
        return [f"Inconclusive: {why}.", "Try more --trials or --prompt-tokens.", evidence, caveat]

    @property
    def evicted(self) -> bool | None:
        """Whether the second tenant's flood cost the first its entry; None if it had no visible one."""
        read_before, read_after = self.eviction.get("read_before"), self.eviction.get("read_after")
        if read_before and read_after is not None and read_before >= self.prompt_tokens / 2:
            return read_after < read_before / 2
        cold_ms, before_ms, after_ms = (
            self.eviction.get(f"{when}_ms") for when in ("cold", "before", "after")
        )
        if cold_ms and before_ms and after_ms and before_ms < CLEARLY_FASTER * cold_ms:
            return after_ms > (cold_ms + before_ms) / 2
        return None

    @property
    def eviction_conclusion(self) -> str:
        if not self.eviction:
            return "Eviction across tenants was not tested."
        if self.evicted is None:
            return "Eviction across tenants is unknown: neither counts nor times showed an entry to evict."
        flood = f"{self.eviction['flood_tokens']:,} new tokens from the second tenant"
        if self.evicted:
            return f"Capacity is shared: {flood} evicted the first's prefix. That reveals load, not content."
        return f"The first tenant's prefix survived {flood}. A larger flood may still evict it."

    def save(self, path: str | Path) -> None:
        save_record(path, "Audit", vars(self) | {"samples": table_to_json(self.samples)})

    @classmethod
    def load(cls, path: str | Path) -> Self:
        with open_record(path, "Audit") as fields:
            return cls(pd.DataFrame(fields.pop("samples")), **fields)

    def _answered(self, group: Group) -> pd.DataFrame:
        return self.samples[self.samples["group"] == group].dropna(subset="time_ms")

    def _leaked_reads(self) -> int:
        """Requests that read half a prompt more than any miss did: a template's header is no leak."""
        miss_reads = self._answered(Group.MISS)["cache_read_tokens"]
        if miss_reads.empty:
            return 0
        beyond_header = self._answered(Group.OTHER_TENANT)["cache_read_tokens"] - miss_reads.fillna(0).max()
        return int((beyond_header >= self.prompt_tokens / 2).sum())
