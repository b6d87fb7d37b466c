"""The engine's page index and the replays' ideal cache share no code, and must give the same hits."""

from array import array

from hypothesis import given
from hypothesis import strategies as st

from prefixlab import replay_ideal
from prefixlab.cache.index import PrefixIndex
from traces import random_traces, workload_of


def hits_in_index(prompts, times_s, **settings):
    now, hits = [0], []
    index = PrefixIndex(clock=lambda: now[0], **settings)
    for prompt, now[0] in zip(prompts, times_s, strict=True):
        tokens = array("i", map(ord, prompt))
        match = index.match(tokens)
        lease = index.lease(match, len(tokens))
        index.publish(lease, tokens)
        index.release(lease)
        hits.append(match.tokens)
    return hits


@given(random_traces(), st.integers(0, 9), st.integers(0, 12))
def test_with_one_token_a_page_they_expire_and_evict_alike(trace, ttl_s, spare_tokens):
    capacity = max(map(len, trace[0])) + spare_tokens
    ideal = replay_ideal(workload_of(*trace), ttl_s=ttl_s, capacity_tokens=capacity)
    assert hits_in_index(*trace, num_pages=capacity, page_tokens=1, ttl_s=ttl_s) == ideal.tolist()


@given(random_traces(), st.integers(2, 5))
def test_larger_pages_lose_no_token_of_a_hit(trace, page_tokens):
    ideal = replay_ideal(workload_of(*trace))
    assert hits_in_index(*trace, num_pages=10_000, page_tokens=page_tokens) == ideal.tolist()
