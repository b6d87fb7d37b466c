"""Replay a Workload under one policy, and bill the result."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from prefixlab.base.errors import InputError, suggest
from prefixlab.base.units import duration, listing
from prefixlab.contracts import Contract, Lifetime, default_contract
from prefixlab.economics.bills import bill, price_names
from prefixlab.economics.policies.placement import WIDELY_SHARED, placements_to_try
from prefixlab.economics.policies.policy import PLACEMENTS, Placement, Policy
from prefixlab.economics.policies.replay import PING_AT, replay_contract
from prefixlab.economics.policies.trace import Trace
from prefixlab.records.prefix_tree import NO_NODE, IntArray
from prefixlab.records.prices import Prices
from prefixlab.records.workload import Workload
from prefixlab.workload.ideal import short_trace_notes
from prefixlab.workload.inferred import with_prefix_tree


@dataclass(frozen=True, eq=False)
class PricedReplay:
    """`requests` has a row for each of the Workload's: its tokens as replayed, and its bill.

    A row's `cost_usd` includes `upkeep_usd`, the extra requests that it caused, so any subset can be summed.
    """

    requests: pd.DataFrame
    ttls_s: list[float]  # the lifetimes that it buys; infinity for no expiry
    detail: str  # those and the breakpoints, in words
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
        requests = workload.requests.loc[rows]
        if _markers_mislead(requests, prices[name].contracts[0], prices):
            requests = requests.drop(columns=["breakpoints", "breakpoint_ttls_s"])
        self.trace = Trace(replace(workload, requests=requests))
        self.rows, self.prices, self.model = rows, prices, prices[name]
        # A service tier or region was bought for the logged model, and says nothing about another.
        kept = ["service_tier", "inference_geo"] if as_logged else []
        self.sold_as = self.trace.workload.requests[kept].assign(model=name)

    def contract(self, policy: Policy) -> Contract:
        offered = {contract.name: contract for contract in self.model.contracts}
        if (name := policy.contract or self.model.contracts[0].name) not in offered:
            raise InputError(f"{self.model.name} has no contract {name!r}. {suggest(name, offered)}")
        return offered[name]

    def lifetimes(self, policy: Policy, contract: Contract | None = None) -> list[Lifetime]:
        """The lifetimes that these requests buy under `policy`, shortest first."""
        contract = contract or self.contract(policy)
        return list(dict.fromkeys(policy.lifetime_under(contract, each) for each in self.trace.asked_ttls_s))

    def placements(self, policy: Policy) -> list[Placement | None]:
        return placements_to_try(self.trace, self.contract(policy), policy)

    def missing_rate(self, policy: Policy) -> str | None:
        needed = [lifetime.write_rate for lifetime in self.lifetimes(policy)]
        if self.contract(policy).stored_objects:
            needed.append("storage_per_hour")
        return next((name for name in needed if name not in self.model.rates().by_name()), None)

    def cheapest(self, policies: list[Policy]) -> tuple[Policy, PricedReplay]:
        """The cheapest of `policies`, with its placement chosen where that was left open."""
        placed = [replace(policy, placement=each) for policy in policies for each in self.placements(policy)]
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
        lifetimes = self.lifetimes(policy, contract)
        replay = replay_contract(self.trace, contract, policy)
        read, stored, writes = replay.read_tokens, replay.stored_tokens, replay.writes

        upkeep = []  # the bills of the extra requests
        upkeep_writes = np.zeros_like(stored)
        if contract.stored_objects:
            # A request of its own creates the whole object, and then the real one reads it.
            upkeep_writes = stored * (stored > read)
            created = {lifetimes[0].write_rate: upkeep_writes}
            token_hours = upkeep_writes * (lifetimes[0].seconds or 0) / 3600
            upkeep.append(self._bill_extra(stored > read, upkeep_writes, created, token_hours))
            read, writes = stored, {}
        elif not contract.max_breakpoints:
            # Providers that charge nothing extra for a write do not report it either.
            rates = self.model.rates().by_name()
            writes = {name: tokens for name, tokens in writes.items() if rates.get(name) != rates["input"]}
        tokens = self.trace.workload.requests[["time_s", "input_tokens", "output_tokens"]]
        table = self._bill(tokens.fillna({"output_tokens": 0}).assign(cache_read_tokens=read), writes)
        for calls, prompt in ((replay.pings, stored), (replay.prewarmed, read)):
            if calls.any():
                upkeep.append(self._bill_extra(calls, prompt, {}))

        table["upkeep_usd"], table["upkeep_write_tokens"] = 0.0, upkeep_writes
        for extra in upkeep:
            table["storage_usd"] += extra["storage_usd"]
            table["upkeep_usd"] += extra["cost_usd"] - extra["storage_usd"]
            table["cost_usd"] += extra["cost_usd"]
        ttls_s = [lifetime.ttl_s for lifetime in lifetimes]
        notes = self._notes(contract, policy, ttls_s[-1])
        return PricedReplay(table, ttls_s, _describe(policy, ttls_s), notes)

    def _bill_extra(
        self,
        calls: np.ndarray,
        prompt: IntArray,
        writes: dict[str, IntArray],
        token_hours: np.ndarray | int = 0,
    ) -> pd.DataFrame:
        """`calls` extra requests for each real one. They have no output, and read what they do not write."""
        tokens = self.trace.workload.requests[["time_s"]].assign(
            input_tokens=prompt,
            output_tokens=0,
            cache_read_tokens=prompt - sum(writes.values()),
            storage_token_hours=token_hours,
        )
        return self._bill(tokens, writes)[["storage_usd", "cost_usd"]].mul(calls, axis=0)

    def _bill(self, tokens: pd.DataFrame, writes: dict[str, IntArray]) -> pd.DataFrame:
        columns = {f"{rate}_tokens": written for rate, written in writes.items()}
        tokens = tokens.assign(**columns).assign(cache_write_tokens=sum(writes.values()))
        costs = bill(tokens.join(self.sold_as), self.prices, wall_clock=self.trace.workload.wall_clock)
        return tokens.join(costs).set_axis(self.rows)

    def _notes(self, contract: Contract, policy: Policy, ttl_s: float) -> list[str]:
        workload, name = self.trace.workload, self.model.name
        notes = [f"Assumed for {contract.name}: {each.says}" for each in contract.assumptions.values()]
        notes += short_trace_notes(workload, ttl_s)
        if ttl_s not in [lifetime.ttl_s for lifetime in contract.lifetimes]:
            notes.append(f"The contract {contract.name} has no TTL of {duration(ttl_s)}: this is a what-if.")
        if policy.placement in ("shared", "shared+end"):
            notes.append(
                "Breakpoints are assumed to sit where prompts part: from a prefix's first use if "
                f"{WIDELY_SHARED:.0%} of requests share it, and otherwise from its second."
            )
        rejected = sum(len(each) > contract.max_breakpoints for each in self.trace.markers)
        if rejected and policy.placement == "logged" and contract.rejects_extra_breakpoints:
            notes.append(
                f"{rejected:,} requests would be rejected for too many breakpoints, and are priced uncached."
            )
        if not workload.wall_clock and any(period.utc_hours for period in self.model.periods):
            notes.append(f"The trace has no dates, so {name}'s peak hours count by their share of the week.")
        if too_long := (self.trace.tokens > (self.model.context_tokens or np.inf)).sum():
            notes.append(f"{too_long:,} requests exceed {name}'s context, and are priced as if they fitted.")
        return notes


def split_by_model(
    workload: Workload, prices: Prices, model: str | None, token_ratio: float
) -> tuple[list[ModelTraffic], list[str]]:
    """The traffic of each model to bill (all `model`, or else as logged), and notes on the gaps."""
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
    ttls_s = sorted({ttl_s for part in parts for ttl_s in part.ttls_s})
    return PricedReplay(table, ttls_s, detail, list(dict.fromkeys(all_notes)))


def _markers_mislead(requests: pd.DataFrame, billed: Contract, prices: Prices) -> bool:
    """Whether the logged markers say nothing of where their client would put some under `billed`.

    So it is if the logged models need none, or if the client never opted in and `billed` needs no opt-in.
    """
    sent = requests.dropna(subset="breakpoints")
    models = sent["model"].dropna().unique()
    if not (billed.max_breakpoints and len(models)):
        return False
    if not billed.opt_in and not any(sent["breakpoints"]) and all(default_contract(m).opt_in for m in models):
        return True
    logged = (prices[m].contracts[0] if m in prices.models else default_contract(m) for m in models)
    ends = zip(sent["breakpoints"], sent["input_tokens"], strict=True)
    return not any(each.max_breakpoints for each in logged) and all(set(at) <= {end} for at, end in ends)


def _describe(policy: Policy, ttls_s: list[float]) -> str:
    words = ["no expiry" if math.isinf(ttls_s[0]) else listing(map(duration, ttls_s))]
    if policy.keep_warm_pings and math.isfinite(ttls_s[0]):
        words.append(f"kept warm for {duration(ttls_s[0] * (1 + PING_AT * policy.keep_warm_pings))}")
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
