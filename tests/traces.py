"""Small Workloads written out block by block."""

import numpy as np
import pandas as pd
from hypothesis import strategies as st

from prefixlab.records.prefix_tree import NO_NODE, PrefixTree
from prefixlab.records.workload import Workload


def workload_of(prompts, times_s=None, *, block_tokens=1, tokens=None, messages=False, **columns):
    """Each prompt is a string with a letter for each block. `tokens` gives a letter another length."""
    nodes, parents, lengths = {"": NO_NODE}, [], []
    for prompt in prompts:
        for end in range(1, len(prompt) + 1):
            if prompt[:end] not in nodes:
                nodes[prompt[:end]] = len(parents)
                parents.append(nodes[prompt[: end - 1]])
                lengths.append((tokens or {}).get(prompt[end - 1], block_tokens))
    ends_message = np.full(len(parents), messages)
    tree = PrefixTree(
        np.array(parents, dtype=np.int64), np.array(lengths, dtype=np.int64), ends_message, block_tokens
    )
    requests = {
        "time_s": [10.0 * index for index in range(len(prompts))] if times_s is None else times_s,
        "node": [nodes[prompt] if prompt else None for prompt in prompts],
        "input_tokens": [
            sum((tokens or {}).get(letter, block_tokens) for letter in prompt) for prompt in prompts
        ],
        "output_tokens": 0,
    }
    return Workload(pd.DataFrame(requests | columns), tree)


@st.composite
def random_traces(draw):
    """Prompts that extend, cut and branch from earlier ones, with times in whole seconds."""
    prompts, times_s = [""], [0]
    for _ in range(draw(st.integers(1, 30))):
        earlier = draw(st.sampled_from(prompts))
        kept = len(earlier) - draw(st.integers(0, len(earlier)))
        prompts.append(earlier[:kept] + draw(st.text("abc", max_size=5)))
        times_s.append(times_s[-1] + draw(st.integers(0, 4)))
    return prompts[1:], times_s[1:]
