"""Traces that name each block of a prompt by an id: Mooncake's and kv-cache-tester's."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from typing import Any

import numpy as np
import pandas as pd

from prefixlab.base.errors import InputError
from prefixlab.records.workload import REQUEST_COLUMNS, Workload
from prefixlab.workload.files.columns import Columns, refuse, row_error
from prefixlab.workload.files.log_records import LogRecord
from prefixlab.workload.files.times import is_wall_clock
from prefixlab.workload.readers.block_tree import ID_BYTES, BlockTreeBuilder

MAX_CONVERSATION_BLOCKS = 2**25  # once `hash_runs` are expanded; 256 MiB of ids

_MOONCAKE_BLOCK_TOKENS = 512
_MOONCAKE_FIELDS = {
    "timestamp_ms": "timestamp",
    "model": "model",
    "tenant": "tenant",
    "conversation": "session_id",
    "input_tokens": "input_length",
    "output_tokens": "output_length",
    "block_tokens": "block_size",
    "cache_read_tokens": "measured_cached_tokens",
    "ttft_ms": "measured_ttft_ms",
    "e2e_ms": "measured_e2e_ms",
    "bailian_chat": "chat_id",
}
_TESTER_FIELDS = {
    "time_s": "t",
    "model": "model",
    "conversation": "conversation",
    "parent_conversation": "parent_conversation",
    "input_tokens": "in",
    "output_tokens": "out",
    "e2e_s": "api_time",
}


def trace_format(value: Any) -> str | None:
    if isinstance(value, dict) and "hash_ids" in value:
        return "mooncake"
    if isinstance(value, dict) and "block_size" in value and "requests" in value:
        return "kv_cache_tester"
    return None


def read_mooncake(records: Iterable[LogRecord]) -> Workload:
    """One request a record. Ids hold throughout a file, and a short last block may have one too."""
    columns = Columns(_MOONCAKE_FIELDS)
    prompts = []
    for record in records:
        if trace_format(record.value) != "mooncake" or record.value.get("input_length") is None:
            raise record.error("a Mooncake record needs input_length and hash_ids. Repair or remove it.")
        columns.add(record, record.value)
        prompts.append(_packed_ids(record, record.value["hash_ids"]))
    table = _all_columns(columns, _MOONCAKE_FIELDS)
    too_many = table["cache_read_tokens"] > table["input_tokens"]
    refuse(table, too_many, "measured_cached_tokens is more than input_length. Correct the counts.")
    block_tokens = _block_tokens(table, pd.Series([len(prompt) // ID_BYTES for prompt in prompts]))

    # Alibaba's Bailian traces have the same layout, but count in seconds.
    table["time_s"] = table["timestamp_ms"].where(table["bailian_chat"].notna(), table["timestamp_ms"] / 1000)
    full_bytes = (table["input_tokens"] // block_tokens * ID_BYTES).astype(int).tolist()
    builder = BlockTreeBuilder()
    for rows in table.groupby(["path", "model", "tenant"], dropna=False, sort=False).indices.values():
        builder.add_cache({row: prompts[row][: full_bytes[row]] for row in map(int, rows)})
    workload = _workload(table, builder, block_tokens, "mooncake")
    if block_tokens != _MOONCAKE_BLOCK_TOKENS and table["block_tokens"].isna().all():
        workload.notes.append(
            f"Blocks hold {block_tokens} tokens, judging by the number of ids for each length."
        )
    if table["path"].nunique() > 1:
        workload.notes.append("Files share no blocks. If they are parts of one trace, join them first.")
    return workload


def read_kv_cache_tester(records: Iterable[LogRecord]) -> Workload:
    """One conversation a record, with its sub-agents. Only full blocks have ids."""
    columns = Columns(_TESTER_FIELDS)
    builder = BlockTreeBuilder()
    shared_caches: dict[str, dict[int, bytes]] = defaultdict(dict)
    block_tokens, rows = 0, 0
    for record in records:
        conversation = record.value
        size = conversation["block_size"] if trace_format(conversation) == "kv_cache_tester" else None
        if type(size) is not int or not 0 < size < 2**20 or block_tokens not in (0, size):
            raise record.error("each conversation needs its requests, and the same block_size as the others.")
        block_tokens = size
        name = str(conversation.get("id", f"{record.path.name}:{record.line}"))
        local_caches: dict[str, dict[int, bytes]] = defaultdict(dict)
        caches = shared_caches if conversation.get("hash_id_scope") == "global" else local_caches
        blocks = 0
        for request in _requests_of(record, conversation, name, parent=None, start_s=0):
            blocks += request["in"] // block_tokens
            if blocks > MAX_CONVERSATION_BLOCKS:
                raise record.error(
                    f"{name} has over the limit of {MAX_CONVERSATION_BLOCKS:,} blocks. Split it."
                )
            columns.add(record, request)
            caches[str(request.get("model"))][rows] = _tester_prompt(record, request, block_tokens)
            rows += 1
        for prompts in local_caches.values():
            builder.add_cache(prompts)
    for prompts in shared_caches.values():
        builder.add_cache(prompts)

    table = _all_columns(columns, _TESTER_FIELDS)
    table["time_s"] = (table["time_s"] * 1000).round() / 1000  # the sum of two times is not exact
    table["e2e_ms"] = table["e2e_s"] * 1000
    workload = _workload(table, builder, block_tokens, "kv_cache_tester")
    if not shared_caches and table["conversation"][table["parent_conversation"].isna()].nunique() > 1:
        workload.notes.append(
            "Conversations in this trace have no common clock or block ids: "
            "all start at zero, and none reuses another's prefix."
        )
    return workload


TRACE_READERS = {"mooncake": read_mooncake, "kv_cache_tester": read_kv_cache_tester}


def _requests_of(
    record: LogRecord, agent: dict[str, Any], name: str, parent: str | None, start_s: float
) -> Iterator[dict[str, Any]]:
    """An agent's requests and its sub-agents', whose times count from their own start."""
    if not isinstance(agent.get("requests"), list):
        raise record.error(f"{name} needs a list of requests.")
    for index, request in enumerate(agent["requests"]):
        if not isinstance(request, dict) or type(request.get("t")) not in (int, float):
            raise record.error(f"request {index} of {name} needs its time in seconds, t.")
        time_s = start_s + request["t"]
        if request.get("type") == "subagent":
            yield from _requests_of(record, request, f"{name}/{request.get('agent_id', index)}", name, time_s)
        elif type(request.get("in")) is int and request["in"] >= 0:
            yield request | {"t": time_s, "conversation": name, "parent_conversation": parent}
        else:
            raise record.error(f"request {index} of {name} needs its count of input tokens, in.")


def _tester_prompt(record: LogRecord, request: dict[str, Any], block_tokens: int) -> bytes:
    blocks = request["in"] // block_tokens
    if "hash_runs" in request:
        prompt = _expanded_runs(record, request["hash_runs"], at_most=blocks + 1)
    else:
        prompt = _packed_ids(record, request.get("hash_ids"))
    if len(prompt) // ID_BYTES not in (blocks, blocks + 1):
        raise record.error(
            f"the request of {request['conversation']} at {request['t']} s has {request['in']:,} tokens, "
            f"so it needs {blocks:,} block ids. Correct block_size or the request."
        )
    return prompt[: blocks * ID_BYTES]


def _packed_ids(record: LogRecord, ids: Any) -> bytes:
    if not isinstance(ids, list):
        raise record.error("hash_ids must be a list, with one id for each block of equal size.")
    try:
        return struct.pack(f"{len(ids)}Q", *ids)
    except struct.error:
        return b"".join(map(_packed_id, ids))


def _packed_id(block: Any) -> bytes:
    if isinstance(block, float) and block.is_integer():
        block = int(block)
    if isinstance(block, int) and 0 <= block < 2**64:
        return struct.pack("Q", block)
    return blake2b(str(block).encode(), digest_size=ID_BYTES).digest()


def _expanded_runs(record: LogRecord, runs: Any, at_most: int) -> bytes:
    """[[7, 3], [20, 1]] stands for the ids 7, 8, 9 and 20."""
    try:
        first, count = np.array(runs, dtype=np.int64).reshape(-1, 2).T
        if count.sum(dtype=float) > at_most:
            raise ValueError
        ids = np.repeat(first - (count.cumsum() - count), count)
    except (TypeError, ValueError, OverflowError):
        raise record.error("hash_runs must be pairs of [first id, count] that cover the prompt.") from None
    return (ids + np.arange(len(ids))).tobytes()


def _block_tokens(table: pd.DataFrame, id_counts: pd.Series) -> int:
    """The block size that the records state, or else the one that fits all their lengths."""
    tokens = table["input_tokens"]
    # n ids cover more than n - 1 blocks and less than n + 1. Each row narrows the range further.
    smallest = (tokens // (id_counts + 1) + 1).cummax()
    largest = (np.ceil(tokens / (id_counts - 1)) - 1).where(id_counts > 1, np.inf).cummin()
    stated = table["block_tokens"].ffill().bfill()
    unfit = (smallest > largest) | (stated < smallest) | (stated > largest) | (stated.diff().abs() > 0)
    refuse(
        table, unfit, "no one block size fits input_length and hash_ids here and above. Correct the record."
    )
    if stated.notna().any():
        return int(stated.iloc[0])

    low, high = smallest.iloc[-1], largest.iloc[-1]
    if low <= _MOONCAKE_BLOCK_TOKENS <= high:
        return _MOONCAKE_BLOCK_TOKENS
    fitting = [int(low)] if low == high else [2**power for power in range(20) if low <= 2**power <= high]
    if len(fitting) != 1:
        problem = f'blocks could hold {low:.0f} to {high:.0f} tokens. Add "block_size" to this record.'
        raise row_error(table.iloc[0], problem)
    return fitting[0]


def _all_columns(columns: Columns, fields: dict[str, str]) -> pd.DataFrame:
    table = columns.table()
    if table.empty:
        raise InputError("The trace holds no requests. Check the path and the format.")
    return table.reindex(columns=[*fields, "path", "line", "item"])


def _workload(table: pd.DataFrame, builder: BlockTreeBuilder, block_tokens: int, name: str) -> Workload:
    tree, table["node"] = builder.finish(len(table), block_tokens)
    requests = table.filter(items=list(REQUEST_COLUMNS))
    return Workload(requests, tree, format=name, wall_clock=is_wall_clock(table["time_s"]))
