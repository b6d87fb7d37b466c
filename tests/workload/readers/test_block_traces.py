import json
import math
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefixlab import InputError
from prefixlab.records.prefix_tree import NO_NODE
from prefixlab.workload.readers import read_workload
from usage_logs import rows, write_lines


def paths_of(workload):
    """The set of nodes that each request passes through."""
    paths = []
    for node in workload.requests["node"].fillna(NO_NODE):
        paths.append(set())
        while node != NO_NODE:
            paths[-1].add(node)
            node = workload.tree.parent[node]
    return paths


def shared_tokens(workload, first, second):
    paths = paths_of(workload)
    return sum(workload.tree.tokens[node] for node in paths[first] & paths[second])


def reused_tokens(workload):
    """What an endless cache would hit: every pass through a node but the first."""
    return (
        workload.tree.end_offsets()[workload.requests["node"].dropna().to_numpy(int)].sum()
        - workload.tree.tokens.sum()
    )


def mooncake(tokens, ids, **more):
    return {"timestamp": 0, "input_length": tokens, "output_length": 1, "hash_ids": ids} | more


BLOCK_IDS = st.lists(st.sampled_from([0, 1, 256, 2**64 - 1, -1, "a"]), max_size=6)


@given(st.lists(st.tuples(BLOCK_IDS, st.integers(0, 3), st.sampled_from("ab")), min_size=1, max_size=12))
def test_requests_share_exactly_their_common_full_blocks(tmp_path_factory, prompts):
    trace = [
        mooncake(4 * len(ids) + tail, ids + [7] * bool(tail), model=model, block_size=4)
        for ids, tail, model in prompts
    ]
    workload = read_workload(write_lines(tmp_path_factory.getbasetemp() / "random.jsonl", trace))
    tree = workload.tree
    assert all(parent < node for node, parent in enumerate(tree.parent))
    assert (tree.tokens > 0).all()
    assert len(tree) < 2 * len(prompts)
    for index, (ids, _, _) in enumerate(prompts):
        assert shared_tokens(workload, index, index) == 4 * len(ids)
    for (i, (first, _, model)), (j, (second, _, other_model)) in combinations(enumerate(prompts), 2):
        common = max(n for n in range(len(first) + 1) if first[:n] == second[:n])
        assert shared_tokens(workload, i, j) == 4 * common * (model == other_model)


@pytest.mark.parametrize("rounding", [math.floor, math.ceil])
@pytest.mark.parametrize("block_tokens", [16, 64, 100, 512])
def test_the_block_size_is_inferred(tmp_path, block_tokens, rounding):
    trace = [mooncake(tokens, list(range(rounding(tokens / block_tokens)))) for tokens in (10, 1030, 50_001)]
    assert read_workload(write_lines(tmp_path / "t.jsonl", trace)).tree.block_tokens == block_tokens


@pytest.mark.parametrize(
    ("trace", "problem"),
    [
        ([mooncake(6400, list(range(100))), mooncake(6400, [1, 2])], "line 2: no one block size"),
        ([mooncake(6400, list(range(100)), block_size=512)], "line 1: no one block size"),
        ([mooncake(90, [1, 2])], 'line 1: .* Add "block_size"'),
        ([mooncake(600, {"passages": [1]})], "line 1: hash_ids must be a list"),
        ([mooncake(600, [1, 2], measured_cached_tokens=601)], "line 1: measured_cached_tokens"),
        ([{"block_size": 64, "requests": [{"t": 0, "in": 640, "hash_ids": [1]}]}], "needs 10 block ids"),
        ([{"block_size": 64, "requests": [{"t": 0, "in": 64, "hash_runs": [[1, 10**15]]}]}], "hash_runs"),
        ([{"block_size": 1, "requests": [{"t": 0, "in": 10**11, "hash_runs": [[1, 10**11]]}]}], "limit"),
    ],
)
def test_ids_that_do_not_fit_are_refused(tmp_path, trace, problem):
    with pytest.raises(InputError, match=problem):
        read_workload(write_lines(tmp_path / "t.jsonl", trace))


def test_measurements_are_kept_as_reported(tmp_path):
    measured = {"measured_cached_tokens": 512, "measured_ttft_ms": 9.5, "measured_e2e_ms": 80.0}
    workload = read_workload(
        write_lines(tmp_path / "t.jsonl", [mooncake(600, [1, 2], timestamp=15, **measured)])
    )
    assert rows(workload, ["time_s", "cache_read_tokens", "ttft_ms", "e2e_ms"]) == [[0.015, 512, 9.5, 80.0]]


def test_ids_hold_within_a_conversation_and_sub_agents_keep_their_own_time(tmp_path):
    request = {"t": 0.2, "model": "m", "in": 200, "out": 1}
    agent = {"t": 0.1, "type": "subagent", "agent_id": "x", "requests": [request | {"hash_ids": [5, 6, 9]}]}
    first = {"id": "a", "block_size": 64, "requests": [request | {"hash_runs": [[5, 3]]}, agent]}
    second = {"id": "b", "block_size": 64, "requests": [request | {"t": 1, "hash_ids": [5, 6, 7]}]}
    workload = read_workload(write_lines(tmp_path / "t.jsonl", [first, second]))
    columns = ["time_s", "conversation", "parent_conversation"]
    assert rows(workload, columns) == [[0.2, "a", None], [0.3, "a/x", "a"], [1, "b", None]]
    assert (shared_tokens(workload, 0, 1), shared_tokens(workload, 0, 2)) == (128, 0)


@pytest.mark.slow
def test_the_public_traces_equal_the_reference(shared):
    data = shared / "traces/data"
    expected = json.loads((shared / "traces/expected.json").read_text())["traces"]
    sessions = "claude_code_weka/sessions_710_runs.jsonl.gz"
    references = {name: modes["partial_drop"] for name, modes in expected.items() if "partial_drop" in modes}
    for name, reference in (references | {sessions: expected[sessions]["all_sessions"]}).items():
        workload = read_workload(data / name)
        assert len(workload) == reference["requests"]
        assert workload.requests["input_tokens"].sum() == reference["input_tokens"]
        assert workload.tree.tokens.sum() == reference["unique_blocks"] * workload.tree.block_tokens
        assert reused_tokens(workload) == reference["infinite"]["cached_tokens"]

    for path in (data / "claude_code_weka/native").iterdir():
        workload = read_workload(path)
        found = [len(workload), workload.requests["input_tokens"].sum(), reused_tokens(workload)]
        assert found == expected[sessions]["all_sessions"]["per_session"][path.name.split(".")[0]][:3]
