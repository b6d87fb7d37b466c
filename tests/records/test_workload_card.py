import re

import numpy as np
import pandas as pd

from prefixlab.records.prefix_tree import PrefixTree
from prefixlab.records.workload import Workload
from prefixlab.workload.presets import generate_workload
from traces import workload_of


def words_of(workload):
    return " ".join(re.sub(r"<[^>]+>", " ", workload._repr_html_()).split())


def test_the_tree_shows_what_requests_share_and_nothing_else():
    shown = words_of(workload_of(["abc", "abd", "ae", "f"], [0, 1, 2, 3], block_tokens=10))
    assert "20 tokens in 3 requests, falling to 2" in shown and shown.count(" in ") == 1


def test_forks_are_lines_of_their_own():
    shown = words_of(workload_of(["ab", "ab", "ab", "acd", "acd"], range(5), block_tokens=10))
    assert "10 tokens in 5 requests 10 tokens in 3 requests 20 tokens in 2 requests" in shown


def test_unknown_counts_are_not_shown_as_zero():
    table = pd.DataFrame({"input_tokens": [100, 50, None], "cache_read_tokens": [80, None, None]})
    shown = words_of(Workload(table))
    assert all(part in shown for part in ("at least 150 input", "80 reported", "20 not read", "50 unknown"))
    assert "output" not in shown
    assert "0 requests" in words_of(Workload(pd.DataFrame()))


def test_names_and_notes_stay_text():
    html = Workload(pd.DataFrame(), name="<script>", notes=["<img src=x>" * 10_000] * 99)._repr_html_()
    assert "<script" not in html and "<img" not in html and len(html) < 10_000


def test_wide_and_deep_trees_give_small_drawings():
    wide = generate_workload("rag", days=3)
    nodes = np.arange(50_000)
    chain = PrefixTree(nodes - 1, np.ones_like(nodes), ends_message=nodes > 0)
    for workload in (wide, Workload(pd.DataFrame({"node": nodes}), chain)):
        assert f"in {len(workload):,} requests" in words_of(workload)
        assert len(workload._repr_html_()) < 20_000 and len(repr(workload)) < 100
