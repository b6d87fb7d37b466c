"""Why requests miss the cache, and what each miss costs."""

import datetime
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from prefixlab.base.errors import InputError
from prefixlab.base.tables import typed_table
from prefixlab.contracts import Contract, contracts_for
from prefixlab.economics.misses.diagnosis import MISS_COLUMNS, TEXT_COLUMNS, Diagnosis, costliest_first
from prefixlab.economics.misses.entries import Entries, Lookup
from prefixlab.economics.prices import Overrides, resolve_logged_prices
from prefixlab.records.prices import ModelPrices
from prefixlab.records.workload import Workload
from prefixlab.workload.files.log_records import LogRecord, Paths, as_paths, read_records
from prefixlab.workload.prompts.formats import PROMPT_FORMATS, read_prompts
from prefixlab.workload.prompts.pairing import Pair, pair_prompts
from prefixlab.workload.prompts.prompt import Prompt, estimate_tokens
from prefixlab.workload.prompts.tree import TextNode, grow_tree, reading_notes
from prefixlab.workload.readers.recognition import choose_files, format_named

DEFAULT_MODEL = "claude-sonnet-5"
MIN_LOST_TOKENS = 64  # two new questions can agree on nearly this much by chance
MIN_UNMARKED_TOKENS = 1_024  # less does not deserve one of the four breakpoints
MIN_SHORT_PREFIX_TOKENS = 256  # nobody expects a shorter prefix to be cached, unless they marked it


class _Miss(NamedTuple):
    """The tokens from `start` to `end` were paid for, and could have been read."""

    cause: str
    start: int
    end: int
    breakpoint: int | None = None  # a block
    also: str | None = None


def diagnose(
    requests: Paths | Iterable[Any],
    *,
    format: str | None = None,
    model: str | None = None,
    default_model: str = DEFAULT_MODEL,
    ttl_s: float | None = None,
    show_text: bool = False,
    as_of: datetime.date | None = None,
    overrides: Overrides | None = None,
    contracts_file: str | Path | None = None,
) -> Diagnosis:
    """Find the misses among `requests`: files and folders, or a list of request bodies as dicts.

    `model` and `ttl_s` replace what the requests say, for prices and cache rules; `default_model` is for
    requests that name none. The result holds paths and offsets, and the text around each difference
    only with `show_text`.
    """
    if ttl_s is not None and not ttl_s > 0:
        raise InputError(f"The TTL must be above zero, not {ttl_s}.")
    notes: list[str] = []
    forced = None if format is None else format_named(format)
    if forced not in (None, *PROMPT_FORMATS):
        raise InputError(
            f"The format {format!r} holds no prompt text. Choose from: {', '.join(PROMPT_FORMATS)}."
        )
    prompts = read_prompts(_records(requests, forced, notes), forced)
    names = [model or prompt.model or default_model for prompt in prompts]
    prices = resolve_logged_prices(
        Workload(pd.DataFrame({"model": list(dict.fromkeys(names))})),
        also=[model] if model else [],
        as_of=as_of,
        overrides=overrides,
        contracts_file=contracts_file,
    )
    contracts = {name: priced.contracts[0] for name, priced in prices.models.items()}
    contracts |= {name: contracts_for(name, contracts_file)[0] for name in prices.unknown}

    block_ends = grow_tree(prompts)
    entries = Entries(ttl_s)
    lifetimes_s: dict[str, set[float]] = defaultdict(set)
    # A transcript's middle turns only grow, so they have no Prompt; but they have a number.
    numbers = [count - 1 for count in accumulate(prompt.requests for prompt in prompts)]
    rows = []
    for pair in pair_prompts(prompts, block_ends):
        index = pair.request_index
        prompt, ends, name = prompts[index], block_ends[index], names[index]
        lookup = entries.visit(prompt, ends, contracts[name])
        lifetimes_s[name].add(lookup.lifetime.seconds or math.inf)
        if miss := _explain(pair, lookup, prompts, ends, contracts[name]):
            lost_usd = _lost_usd(miss, lookup, prices.models.get(name), ends[-1].tokens)
            priced = {"lost_usd": lost_usd, "minimum_tokens": contracts[name].minimum_tokens}
            rows.append(_row(miss, pair, lookup, prompt, numbers) | priced)

    columns = MISS_COLUMNS | TEXT_COLUMNS if show_text else MISS_COLUMNS
    misses = typed_table(pd.DataFrame(rows, columns=list(columns)), columns)
    notes += [_rules_note(name, contracts[name], seconds) for name, seconds in lifetimes_s.items()]
    notes += [*prices.unknown.values(), *_gaps_in_log(prompts, model, default_model), *reading_notes(prompts)]
    return Diagnosis(costliest_first(misses), numbers[-1] + 1, notes)


def _records(requests: Paths | Iterable[Any], format: str | None, notes: list[str]) -> Iterator[LogRecord]:
    items = [requests] if isinstance(requests, str | os.PathLike | dict) else list(requests)
    paths = [item for item in items if isinstance(item, str | os.PathLike)]
    if len(paths) == len(items):
        return read_records(choose_files(as_paths(paths), format, notes), notes)
    return (LogRecord(Path("requests"), line, item) for line, item in enumerate(items, start=1))


def _explain(
    pair: Pair, lookup: Lookup, prompts: list[Prompt], ends: list[TextNode], contract: Contract
) -> _Miss | None:
    """The one cause to fix first: a difference in the prompt, or else a rule of the provider."""
    if lookup.rejected:
        return _Miss("too_many_breakpoints", 0, estimate_tokens(pair.common), lookup.surplus_markers[-1])
    if pair.earlier_index is None:
        return None

    prompt, earlier = prompts[pair.request_index], prompts[pair.earlier_index]
    came_late = prompt.time_s - earlier.time_s > (lookup.lifetime.seconds or math.inf)
    changed = _changed_prompt(pair, lookup, earlier)
    if changed and not came_late:
        return changed._replace(also="below_minimum" if changed.end < contract.minimum_tokens else None)
    # A turn that comes in time has lost nothing, even if an older conversation once went on alike.
    may_have_expired = came_late or pair.divergence or lookup.by_markers
    if may_have_expired and lookup.stored - lookup.read >= MIN_LOST_TOKENS:
        return _Miss("expired", lookup.read, lookup.stored)
    if changed:
        return changed._replace(also="expired")
    return None if prompt.markers is None else _misplaced_markers(pair, lookup, prompt, ends, contract)


def _misplaced_markers(
    pair: Pair, lookup: Lookup, prompt: Prompt, ends: list[TextNode], contract: Contract
) -> _Miss | None:
    """Why a prefix that was sent before, unchanged, was never stored."""
    common = estimate_tokens(pair.common)
    shared_blocks = [
        index for index, end in enumerate(ends) if prompt.blocks[index].size and end.end <= pair.common
    ]
    if common < contract.minimum_tokens:
        marked = [index for index in shared_blocks if index in (prompt.markers or ())]
        if marked or common >= MIN_SHORT_PREFIX_TOKENS:
            return _Miss("below_minimum", 0, common, marked[-1] if marked else None)
    elif lookup.by_markers and (not lookup.stored or common - lookup.stored >= MIN_UNMARKED_TOKENS):
        unread = [index for index in shared_blocks if ends[index].tokens > lookup.stored]
        if ignored := [index for index in unread if index in lookup.surplus_markers]:
            return _Miss("too_many_breakpoints", lookup.stored, common, ignored[-1])
        # If most of what is shared lies inside the block that differs, that block must be split.
        ends_near = unread and 2 * ends[unread[-1]].tokens >= lookup.stored + common
        place = unread[-1] if ends_near else next(i for i, end in enumerate(ends) if end.end >= pair.common)
        return _Miss("no_breakpoint_after_stable_prefix", lookup.stored, common, place)
    return None


def _changed_prompt(pair: Pair, lookup: Lookup, earlier: Prompt) -> _Miss | None:
    divergence = pair.divergence
    if divergence is None or divergence.cause is None:
        return None
    reusable = estimate_tokens(divergence.reusable)
    unspoilt = lookup.stored if lookup.by_markers else estimate_tokens(pair.common)
    spoilt = reusable - max(unspoilt, estimate_tokens(divergence.spoilt_from))
    # A small loss counts where it is no accident: the client meant these very messages to be read.
    was_marked = any(index >= divergence.block for index in earlier.markers or ())
    was_meant = divergence.cause == "history_rewritten" or (
        divergence.cause == "parameter_changed" and (was_marked or earlier.automatic_marker is not None)
    )
    if spoilt < (1 if was_meant else MIN_LOST_TOKENS):
        return None
    return _Miss(divergence.cause, lookup.read, reusable)


def _lost_usd(miss: _Miss, lookup: Lookup, prices: ModelPrices | None, input_tokens: int) -> float:
    """What the lost tokens cost, written again or as plain input, less the price of reading them."""
    if prices is None:
        return math.nan
    if miss.also:
        return 0.0
    rates = prices.rates(input_tokens)
    lost = miss.end - miss.start
    written = min(max(lookup.written_to - miss.start, 0), lost)
    write_rate = getattr(rates, lookup.lifetime.write_rate)
    paid = written * (math.nan if write_rate is None else write_rate) + (lost - written) * rates.input
    return (paid - lost * rates.cache_read) / 1e6


def _row(miss: _Miss, pair: Pair, lookup: Lookup, prompt: Prompt, numbers: list[int]) -> dict[str, Any]:
    return {
        **(vars(pair.divergence) if pair.divergence else {}),
        "request_index": numbers[pair.request_index],
        "source": prompt.source,
        "cause": miss.cause,
        "earlier_index": None if pair.earlier_index is None else numbers[pair.earlier_index],
        "lost_tokens": miss.end - miss.start,
        "also": miss.also,
        "breakpoint": None if miss.breakpoint is None else prompt.blocks[miss.breakpoint].path,
        "cache_read_tokens": lookup.read,
        "cache_write_tokens": max(lookup.written_to - lookup.read, 0),
    }


def _rules_note(name: str, contract: Contract, lifetimes_s: set[float]) -> str:
    ttls = " or ".join(f"{seconds:,.0f} s" for seconds in sorted(lifetimes_s))
    return (
        f"Assumed for {name}: the {contract.name} cache rules of {contract.date}, "
        f"a TTL of {ttls} and a minimum of {contract.minimum_tokens:,} tokens."
    )


def _gaps_in_log(prompts: list[Prompt], model: str | None, default_model: str) -> Iterator[str]:
    gaps: dict[str, Callable[[Prompt], bool]] = {
        f"name no model, and are priced as {default_model}": (lambda prompt: not (model or prompt.model)),
        "have no time, and are taken to arrive within the TTL": lambda prompt: math.isnan(prompt.time_s),
        "cannot show their breakpoints, which are taken to be well placed": (
            lambda prompt: prompt.markers is None
        ),
    }
    for gap, has_gap in gaps.items():
        if affected := [prompt.requests for prompt in prompts if has_gap(prompt)]:
            yield f"{'The' if len(affected) == len(prompts) else f'{sum(affected):,} of the'} requests {gap}."
