import numpy as np
import pandas as pd
import pytest

from prefixlab import InputError
from prefixlab.economics.policies import price_policy
from prefixlab.economics.prices import resolve_prices
from prefixlab.records.prefix_tree import NO_NODE
from prefixlab.workload.presets import PRESETS, Traffic, generate_workload


def reusable_tokens(workload):
    """What a cache that never forgets would hold of all the prompts."""
    return int(workload.requests.input_tokens.sum() - workload.tree.tokens.sum())


def test_a_fixed_prefix_is_exact():
    workload = generate_workload(
        "fixed", prefix_tokens=20_000, suffix_tokens=0, requests_per_hour=200, hours_per_day=1
    )
    assert workload.requests.time_s.tolist() == [18.0 * index for index in range(200)]
    assert set(workload.requests.input_tokens) == {20_000}
    assert workload.tree.tokens.tolist() == [20_000]


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_gives_a_whole_workload(preset):
    workload = generate_workload(preset, requests_per_hour=50, hours_per_day=2, days=2)
    requests, tree = workload.requests, workload.tree
    assert len(requests) == 200
    assert requests[["time_s", "conversation", "task", "task_class", "output_tokens"]].notna().all().all()
    assert (requests.groupby("task").task_class.nunique() == 1).all()
    assert (tree.parent < np.arange(len(tree))).all()
    assert (tree.tokens > 0).all()
    assert (requests.groupby("task").time_s.min() % 86_400 < 2 * 3600).all()
    assert requests.time_s.max() > 86_400


def test_the_seed_decides_everything():
    first, again, other = (generate_workload("rag", seed=seed, hours_per_day=0.1) for seed in (1, 1, 2))
    pd.testing.assert_frame_equal(first.requests, again.requests)
    assert not first.requests.equals(other.requests)


def test_lengths_average_what_was_asked():
    assert generate_workload("chatbot", output_tokens=400).requests.output_tokens.mean() == pytest.approx(
        400, rel=0.03
    )


def test_hostile_traffic_shares_nothing():
    assert reusable_tokens(generate_workload("hostile", turns=3)) == 0


def test_translations_share_their_document():
    workload = generate_workload("translation", requests_per_hour=24, hours_per_day=1)
    assert reusable_tokens(workload) == 23 * 3_000 + 2 * 11 * 1_500
    assert workload.requests.conversation.nunique() == 24


@pytest.mark.parametrize(
    ("history", "earlier_turns"),
    [("keep", [0, 1, 2, 3, 4, 5, 6]), ("trim", [0, 1, 2, 2, 2, 2, 2]), ("batch", [0, 1, 2, 3, 4, 2, 3])],
)
def test_history_policies(history, earlier_turns):
    sizes = {"prefix_tokens": 0, "documents_per_task": 0, "suffix_tokens": 10, "output_tokens": 90}
    one_task = {"turns": 7, "requests_per_hour": 7, "hours_per_day": 1, "length_spread": 0}
    workload = generate_workload("agent", history=history, kept_turns=2, evict_every=3, **sizes, **one_task)
    assert workload.requests.input_tokens.tolist() == [100 * turns + 10 for turns in earlier_turns]
    assert (workload.tree.parent == NO_NODE).sum() == {"keep": 1, "trim": 5, "batch": 2}[history]


def test_resolved_parameters_give_the_same_traffic():
    traffic = Traffic(preset="Code_Assistant", days=2)
    assert traffic.document_tokens == 15_000
    assert Traffic(**traffic.model_dump()) == traffic


@pytest.mark.parametrize(
    ("preset", "numbers", "message"),
    [
        ("chatbt", {}, "Did you mean 'chatbot'"),
        ("rag", {"prefix": 5}, "Did you mean 'prefix_tokens'"),
        ("rag", {"hours_per_day": 25}, "hours_per_day: .* 24"),
        ("rag", {"requests_per_hour": float("nan")}, "requests_per_hour"),
        ("rag", {"requests_per_hour": 1e8}, "between 1 and 2,000,000"),
        ("fixed", {"prefix_tokens": 0, "suffix_tokens": 0}, "empty"),
    ],
)
def test_bad_parameters_are_named(preset, numbers, message):
    with pytest.raises(InputError, match=message):
        generate_workload(preset, **numbers)


def test_trimming_each_turn_costs_more_than_keeping_and_batches_cost_least():
    prices = resolve_prices(["claude-sonnet-5"])
    long_tasks = {"turns": 100, "requests_per_hour": 200, "hours_per_day": 1, "arrivals": "even"}
    bills = {
        history: price_policy(
            generate_workload("agent", history=history, **long_tasks), prices, "claude-sonnet-5"
        )
        for history in ("keep", "trim", "batch")
    }
    assert bills["trim"].no_cache_usd < bills["batch"].no_cache_usd < bills["keep"].no_cache_usd
    assert bills["batch"].cost_usd < bills["keep"].cost_usd < bills["trim"].cost_usd
