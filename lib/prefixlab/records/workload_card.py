"""A Workload in a notebook: its size, what was reported as cached, and the prefixes that requests share."""

from collections import Counter, defaultdict

import pandas as pd

from prefixlab.display.drawing import CACHED, COMPUTED, FAINT, bar, card, filled, plural, soft, text, tree
from prefixlab.records.prefix_tree import NO_NODE, PrefixTree
from prefixlab.records.workload import Workload

MOST_REQUESTS = 20_000  # in the tree
MOST_NOTES = 5


def workload_html(workload: Workload) -> str:
    requests = workload.requests
    facts = [text(workload.format), plural(workload.request_count, "request")]
    if (span_s := requests["time_s"].max() - requests["time_s"].min()) > 0:
        facts.append(f"over {span_s / 3600:,.1f} h" if span_s >= 3600 else f"over {span_s / 60:,.1f} min")
    for side in ("input", "output"):
        tokens = requests[f"{side}_tokens"]
        if tokens.notna().any():
            facts.append(f"{'at least ' if tokens.isna().any() else ''}{tokens.sum():,} {side} tokens")
    notes = "<br>".join(soft(text(note, 400)) for note in workload.notes[:MOST_NOTES])
    if len(workload.notes) > MOST_NOTES:
        notes += "<br>" + soft("The rest are in .notes.")
    shared = "" if workload.tree is None else _shared_prefixes(workload.tree, requests["node"])
    return card(f"Workload: {text(workload.name)}", facts, _reported_reads(requests), shared, notes)


def _reported_reads(requests: pd.DataFrame) -> str:
    known = requests[["input_tokens", "cache_read_tokens"]].dropna()
    if known.empty:
        return ""
    read, whole = known["cache_read_tokens"].sum(), known["input_tokens"].sum()
    unknown = requests["input_tokens"].sum() - whole
    parts = {
        f"{read:,} reported as read from the cache": (read, CACHED),
        f"{whole - read:,} not read": (whole - read, COMPUTED),
        f"{unknown:,} unknown": (unknown, FAINT),
    }
    return bar(parts)


def _shared_prefixes(prefixes: PrefixTree, last_nodes: pd.Series) -> str:
    users = _requests_through(prefixes, last_nodes.head(MOST_REQUESTS).dropna().tolist())
    children: dict[int, list[int]] = defaultdict(list)
    for node, requests in users.most_common():
        if requests > 1:
            children[int(prefixes.parent[node])].append(node)

    def run_from(node: int) -> list[int]:
        """As far as the next fork, so that a conversation is one line."""
        run = [node]
        while len(children[run[-1]]) == 1:
            run += children[run[-1]]
        return run

    def draw(node: int) -> str:
        run = run_from(node)
        falling = f", falling to {users[run[-1]]:,}" if users[run[-1]] < users[node] else ""
        tokens = filled(plural(int(prefixes.tokens[run].sum()), "token"), CACHED)
        return f"{tokens} {soft(f'in {users[node]:,} requests{falling}')}"

    which = f"the first {MOST_REQUESTS:,} requests" if len(last_nodes) > MOST_REQUESTS else "the requests"
    if not children:
        return f"No two of {which} share a prefix."
    outline = tree(children[NO_NODE], lambda node: children[run_from(node)[-1]], users.__getitem__, draw)
    return f"What {which} share. An indented run follows the one above it.{outline}"


def _requests_through(prefixes: PrefixTree, last_nodes: list[int]) -> Counter[int]:
    users = Counter(last_nodes)
    for node in list(users):
        while node != NO_NODE and (node := int(prefixes.parent[node])) not in users:
            users[node] = 0
    for node in sorted(users.keys() - {NO_NODE}, reverse=True):  # children before their parents
        users[int(prefixes.parent[node])] += users[node]
    del users[NO_NODE]
    return users
