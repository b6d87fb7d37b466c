"""The one cause to fix first for a request, and the tokens and money that it lost."""

import math
from typing import NamedTuple

from prefixlab.base.tokens import tokens_in_bytes
from prefixlab.economics.misses.lookups import Lookup
from prefixlab.economics.policies.placement import honoured_markers
from prefixlab.records.prices import Rates
from prefixlab.workload.prompts.causes import Cause
from prefixlab.workload.prompts.pairing import Pair
from prefixlab.workload.prompts.prompt import Prompt
from prefixlab.workload.prompts.tree import TextNode

MIN_LOST_TOKENS = 64  # two new questions can agree on nearly this much by chance
MIN_UNMARKED_TOKENS = 1_024  # less does not deserve one of the four breakpoints
MIN_SHORT_PREFIX_TOKENS = 256  # nobody expects a shorter prefix to be cached, unless they marked it


class Miss(NamedTuple):
    """The tokens from `start` to `end` were paid for, and could have been read."""

    cause: Cause
    start: int
    end: int
    breakpoint: int | None = None  # a block
    also: Cause | None = None


def blame(pair: Pair, lookup: Lookup, prompts: list[Prompt], ends: list[TextNode]) -> Miss | None:
    """A request's Miss: a difference in its prompt, or else a provider's rule. None if it lost little."""
    prompt, contract = prompts[pair.request_index], lookup.contract
    markers = list(prompt.breakpoints()) if lookup.by_markers else []
    if markers and not honoured_markers(markers, contract):
        first_extra = markers[-contract.max_breakpoints - 1]
        return Miss(Cause.TOO_MANY_BREAKPOINTS, 0, tokens_in_bytes(pair.common), first_extra)
    if pair.earlier_index is None:
        return None

    earlier = prompts[pair.earlier_index]
    came_late = prompt.time_s - earlier.time_s > lookup.ttl_s
    changed = _changed_prompt(pair, lookup, earlier)
    if changed and not came_late:
        is_short = changed.end < contract.shortest_entry_tokens
        return changed._replace(also=Cause.BELOW_MINIMUM if is_short else None)
    # A turn that comes in time has lost nothing, even if an older conversation once went on alike.
    may_have_expired = (came_late or pair.divergence or lookup.by_markers) and not math.isnan(prompt.time_s)
    if may_have_expired and lookup.unexpired - lookup.read >= MIN_LOST_TOKENS:
        return Miss(Cause.EXPIRED, lookup.read, lookup.unexpired)
    if changed:
        return changed._replace(also=Cause.EXPIRED)
    if lookup.stored - lookup.unexpired >= MIN_LOST_TOKENS:
        return Miss(Cause.WRITE_PENDING, lookup.unexpired, lookup.stored)
    if prompt.markers is None or lookup.out_of_turn:
        return None
    return _never_stored(pair, lookup, prompt, ends, markers)


def lost_usd(miss: Miss, lookup: Lookup, rates: Rates) -> float:
    """What the lost tokens cost, written again or as plain input, less the price of reading them."""
    if miss.also:
        return 0.0
    paid_as, start = {}, lookup.read
    for rate, tokens in [*lookup.writes.items(), ("input", miss.end)]:
        paid_as[rate] = max(min(start + tokens, miss.end) - max(start, miss.start), 0)
        start += tokens
    return rates.cost_usd(**paid_as) - rates.cost_usd(cache_read=miss.end - miss.start)


def _never_stored(
    pair: Pair, lookup: Lookup, prompt: Prompt, ends: list[TextNode], markers: list[int]
) -> Miss | None:
    """Why a prefix that was sent before, unchanged, is not in the cache."""
    common, contract = tokens_in_bytes(pair.common), lookup.contract
    shared_blocks = [
        index for index, end in enumerate(ends) if prompt.blocks[index].size and end.end <= pair.common
    ]
    if common < contract.shortest_entry_tokens:
        marked = [index for index in shared_blocks if index in (prompt.markers or ())]
        is_meant = marked or common >= MIN_SHORT_PREFIX_TOKENS
        return Miss(Cause.BELOW_MINIMUM, 0, common, marked[-1] if marked else None) if is_meant else None
    if common - lookup.stored < (MIN_UNMARKED_TOKENS if lookup.stored else MIN_SHORT_PREFIX_TOKENS):
        return None
    if not lookup.by_markers:
        return Miss(Cause.NOT_STORED_YET, lookup.stored, common) if contract.stores_common_prefix else None
    unread = [index for index in shared_blocks if ends[index].tokens > lookup.stored]
    if ignored := [index for index in unread if index in markers[: -contract.max_breakpoints]]:
        return Miss(Cause.TOO_MANY_BREAKPOINTS, lookup.stored, common, ignored[-1])
    # If most of what is shared lies inside the block that differs, that block must be split.
    ends_near = unread and 2 * ends[unread[-1]].tokens >= lookup.stored + common
    place = unread[-1] if ends_near else next(i for i, end in enumerate(ends) if end.end >= pair.common)
    return Miss(Cause.NO_BREAKPOINT, lookup.stored, common, place)


def _changed_prompt(pair: Pair, lookup: Lookup, earlier: Prompt) -> Miss | None:
    divergence = pair.divergence
    if divergence is None or divergence.cause is None:
        return None
    reusable = tokens_in_bytes(divergence.reusable)
    unspoilt = lookup.stored if lookup.by_markers else tokens_in_bytes(pair.common)
    spoilt = reusable - max(unspoilt, tokens_in_bytes(divergence.spoilt_from))
    # A small loss counts where it is no accident: the client meant these very messages to be read.
    was_marked = any(index >= divergence.block for index in earlier.markers or ())
    was_meant = divergence.cause == Cause.HISTORY_REWRITTEN or (
        divergence.cause == Cause.PARAMETER_CHANGED and (was_marked or earlier.automatic_marker is not None)
    )
    if reusable >= lookup.contract.shortest_entry_tokens:  # the rest of an interval could never be read
        reusable -= reusable % lookup.contract.step_tokens
    if spoilt < (1 if was_meant else MIN_LOST_TOKENS) or reusable <= lookup.read:
        return None
    return Miss(divergence.cause, lookup.read, reusable)
