"""Replay a Workload under one policy, and bill the result."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from prefixlab.base.errors import InputError, suggest
from prefixlab.contracts import Contract
from prefixlab.economics.bills import bill, price_names
from prefixlab.economics.policies.placement import PLACEMENTS, WIDELY_SHARED, Placement
from prefixlab.economics.policies.replay import PING_AT, Policy, replay_contract
from prefixlab.economics.policies.trace import Trace
from prefixlab.records.prefix_tree import NO_NODE
from prefixlab.records.prices import Prices
from prefixlab.records.workload import Workload
from prefixlab.workload.ideal import format_duration, short_trace_notes
from prefixlab.workload.inferred import with_prefix_tree
from prefixlab.workload.paths import IntArray


@dataclass(frozen=True, eq=False)
class PricedReplay:
    """`requests` has a row for each of the Workload's: its tokens as replayed, and its bill.

    A row's `cost_usd` includes `upkeep_usd`, the extra requests that it caused, so any subset can be summed.
    """

    requests: pd.DataFrame
    detail: str  # the lifetime and the breakpoints, in words
    notes: list[str]

    @property
    def cost_usd(self) -> float:
        return float(self.requests["cost_usd"].sum(min_count=1))

    @property
    def no_cache_usd(self) -> float:
        return float(self.requests["no_cache_usd"].sum(min_count=1))


class ModelTraffic:
    """The requests that are billed as one model."""

    def __init__(
        self, workload: Workload, rows: pd.Index, prices: Prices, name: str, as_logged: bool
    ) -> None:
        self.trace = Trace(replace(workload, requests=workload.requests.loc[rows]))
        self.rows, self.prices, self.model = rows, prices, prices[name]
        # A service tier or region was bought for the logged model, and says nothing about another.
        kept = ["service_tier", "inference_geo"] if as_logged else []
        self.sold_as = self.trace.workload.requests[kept].assign(model=name)

    def contract(self, policy: Policy) -> Contract:
        offered = {contract.name: contract for contract in self.model.contracts}
        if (name := policy.contract or self.model.contracts[0].name) not in offered:
            raise InputError(f"{self.model.name} has no contract {name!r}. {suggest(name, offered)}")
        return offered[name]

    def missing_rate(self, policy: Policy) -> str | None:
        contract = self.contract(policy)
        needed: list[str] = [policy.lifetime_under(contract).write_rate]
        if contract.stored_objects:
            needed.append("storage_per_hour")
        return next((name for name in needed if getattr(self.model.rates(), name) is None), None)

    def cheapest(self, policies: list[Policy]) -> tuple[Policy, PricedReplay]:
        """The cheapest of `policies`, with its placement chosen where that was left open."""
        placed = [replace(policy, placement=each) for policy in policies for each in self._placements(policy)]
        return min(((policy, self.price(policy)) for policy in placed), key=lambda pair: pair[1].cost_usd)

    def cost_range(self, policy: Policy) -> list[float]:
        """The costs with every assumption at its worst and at its best, where that changes the rules."""
        contract = self.contract(policy)
        cases = contract.assuming("worst"), contract.assuming("best")
        return [self.price(policy, case).cost_usd for case in cases if case != contract]

    def price(self, policy: Policy, contract: Contract | None = None) -> PricedReplay:
        if missing := self.missing_rate(policy):
            raise InputError(f"No {missing} rate is known for {self.model.name}. Give it as an override.")
        contract = contract or self.contract(policy)
        if (policy.prewarm or policy.keep_warm_pings) and not contract.prewarm:
            raise InputError(f"The contract {contract.name!r} has no requests that only warm the cache.")
        lifetime = policy.lifetime_under(contract)
        replay = replay_contract(self.trace, contract, policy)
        read, stored, rate = replay.read_tokens, replay.stored_tokens, lifetime.write_rate
        written, no_tokens = stored - read, np.zeros_like(read)

        upkeep = []  # the bills of the extra requests
        if contract.stored_objects:
            # A request of its own creates the whole object, and then the real one reads it.
            written = stored * (written > 0)
            token_hours = written * (lifetime.seconds or 0) / 3600
            upkeep.append(self._bill_extra(written > 0, written, written, rate, token_hours))
            table = self._bill_requests(stored, no_tokens, rate)
        else:
            # Providers that charge nothing extra for a write do not report it either.
            rates = self.model.rates()
            if not contract.max_breakpoints and getattr(rates, rate) == rates.input:
                written = no_tokens
            table = self._bill_requests(read, written, rate)
        for calls, tokens in ((replay.pings, stored), (replay.prewarmed, read)):
            if calls.any():
                upkeep.append(self._bill_extra(calls, tokens, no_tokens, rate))

        for extra in upkeep:
            table["storage_usd"] += extra["storage_usd"]
            table["upkeep_usd"] += extra["cost_usd"] - extra["storage_usd"]
            table["cost_usd"] += extra["cost_usd"]
        table["upkeep_write_tokens"] = written - table["cache_write_tokens"]
        return PricedReplay(table, _describe(contract, policy), self._notes(contract, policy))

    def _placements(self, policy: Policy) -> list[Placement | None]:
        contract = self.contract(policy)
        if not contract.max_breakpoints:
            return [None]
        if contract.stored_objects:
            return ["shared"]
        logged = any(self.trace.logged_breakpoints)
        if policy.placement == "logged" and not logged:
            raise InputError(f"{self.trace.workload.name} shows no breakpoints. Choose another placement.")
        if policy.placement is not None:
            return [policy.placement]
        return ["logged"] if logged else ["shared+end", "shared"]

    def _bill_requests(self, read: IntArray, written: IntArray, write_rate: str) -> pd.DataFrame:
        requests = self.trace.workload.requests
        tokens = requests[["time_s", "input_tokens", "output_tokens"]].fillna({"output_tokens": 0})
        return self._bill(tokens.assign(cache_read_tokens=read), written, write_rate).assign(upkeep_usd=0.0)

    def _bill_extra(
        self,
        calls: np.ndarray,
        prompt: IntArray,
        written: IntArray,
        write_rate: str,
        token_hours: np.ndarray | int = 0,
    ) -> pd.DataFrame:
        """`calls` extra requests for each real one. They have no output, and read what they do not write."""
        tokens = self.trace.workload.requests[["time_s"]].assign(
            input_tokens=prompt,
            output_tokens=0,
            cache_read_tokens=prompt - written,
            storage_token_hours=token_hours,
        )
        return self._bill(tokens, written, write_rate)[["storage_usd", "cost_usd"]].mul(calls, axis=0)

    def _bill(self, tokens: pd.DataFrame, written: IntArray, write_rate: str) -> pd.DataFrame:
        workload = self.trace.workload
        tokens = tokens.assign(**{"cache_write_tokens": written, f"{write_rate}_tokens": written})
        costs = bill(tokens.join(self.sold_as), self.prices, wall_clock=workload.wall_clock)
        return tokens.join(costs).set_axis(self.rows)

    def _notes(self, contract: Contract, policy: Policy) -> list[str]:
        workload, name = self.trace.workload, self.model.name
        ttl_s = policy.lifetime_under(contract).seconds
        notes = [f"Assumed for {contract.name}: {each.says}" for each in contract.assumptions.values()]
        notes += short_trace_notes(workload, ttl_s)
        if ttl_s is not None and ttl_s not in [lifetime.seconds for lifetime in contract.lifetimes]:
            notes.append(
                f"The contract {contract.name} has no TTL of {format_duration(ttl_s)}: this is a what-if."
            )
        if policy.placement in ("shared", "shared+end"):
            notes.append(
                "Breakpoints are assumed to sit where prompts part: from a prefix's first use if "
                f"{WIDELY_SHARED:.0%} of requests share it, and otherwise from its second."
            )
        if not workload.wall_clock and any(period.utc_hours for period in self.model.periods):
            notes.append(f"The trace has no dates, so {name}'s peak hours count by their share of the week.")
        if too_long := (self.trace.tokens > (self.model.context_tokens or np.inf)).sum():
            notes.append(f"{too_long:,} requests exceed {name}'s context, and are priced as if they fitted.")
        return notes


def split_by_model(
    workload: Workload, prices: Prices, model: str | None, token_ratio: float
) -> tuple[list[ModelTraffic], list[str]]:
    """All requests as `model`, or else each as its own; and what the reader of any bill must be told."""
    if not 0.1 <= token_ratio <= 10:
        raise InputError(f"The token ratio is {token_ratio}, but must be from 0.1 to 10.")
    workload = with_prefix_tree(workload)
    workload = workload if token_ratio == 1 else _retokenised(workload, token_ratio)
    requests = workload.requests
    names = price_names(requests) if model is None else pd.Series(prices[model].name, index=requests.index)
    priced = names.notna() & ~names.isin(prices.unknown) & requests["input_tokens"].notna()
    if model is None:  # also leaves out a service tier that has no listed price
        priced &= bill(requests, prices)["no_cache_usd"].notna() | requests["output_tokens"].isna()
    notes = [prices.unknown[name] for name in names.dropna().unique() if name in prices.unknown]
    if not priced.any():
        remedy = "Name a model to price it as." if model is None else "It has no input token counts."
        raise InputError(" ".join([f"No request in {workload.name} can be priced.", *notes, remedy]))

    for rows, gap in (
        (~priced, "have no known price or input count, and are left out of every cost"),
        (requests["output_tokens"].isna(), "have no output count, so their costs cover the input only"),
        (requests["time_s"].isna(), "have no time, and are taken to come before anything expires"),
    ):
        if rows.any():
            notes.append(f"{rows.sum():,} of {len(requests):,} requests {gap}.")
    if model is not None:
        notes.append(
            f"Tokenizers differ. The token ratio, billed tokens for each in the trace, is {token_ratio:g}."
        )
    groups = names[priced].groupby(names[priced]).groups
    traffic = [
        ModelTraffic(workload, rows, prices, str(name), model is None) for name, rows in groups.items()
    ]
    return traffic, [*workload.notes, *notes]


def join(parts: list[PricedReplay], workload: Workload, notes: list[str]) -> PricedReplay:
    """Several models' replays as one. Requests that are in none of them are unknown."""
    table = pd.concat([part.requests for part in parts]).reindex(workload.requests.index)
    table = table.astype({name: "Int64" for name in table.columns if name.endswith("_tokens")})
    all_notes = [*notes, *(note for part in parts for note in part.notes)]
    detail = "; ".join(dict.fromkeys(part.detail for part in parts))
    return PricedReplay(table, detail, list(dict.fromkeys(all_notes)))


def _describe(contract: Contract, policy: Policy) -> str:
    ttl_s = policy.lifetime_under(contract).seconds
    words = ["no expiry" if ttl_s is None else format_duration(ttl_s)]
    if policy.keep_warm_pings and ttl_s:
        words.append(f"kept warm for {format_duration(ttl_s * (1 + PING_AT * policy.keep_warm_pings))}")
    if policy.prewarm:
        words.append("written ahead of each burst")
    if policy.capacity_tokens is not None:
        words.append(f"room for {policy.capacity_tokens:,} tokens")
    return ", ".join([*words, PLACEMENTS[policy.placement] if policy.placement else "automatic"])


def _retokenised(workload: Workload, ratio: float) -> Workload:
    """The same text in another tokenizer's tokens. Offsets are rounded, so that equal ones stay equal."""
    assert workload.tree is not None
    tree, requests = workload.tree, workload.requests.copy()
    for column in ("input_tokens", "output_tokens", "cache_read_tokens"):
        requests[column] = (requests[column] * ratio).round().astype("Int64")
    requests["breakpoints"] = requests["breakpoints"].map(
        lambda offsets: [round(offset * ratio) for offset in offsets], na_action="ignore"
    )
    ends = np.round(tree.end_offsets() * ratio).astype(np.int64)
    tokens = ends - np.where(tree.parent == NO_NODE, 0, ends[tree.parent])
    block_tokens = 1 if tree.block_tokens == 1 else int(np.ceil(tree.block_tokens * ratio))
    return replace(workload, requests=requests, tree=replace(tree, tokens=tokens, block_tokens=block_tokens))
