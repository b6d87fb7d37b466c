"""An Engine and a Reply in a notebook. Unlike their plain reprs, these drawings show prompt text."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from prefixlab.cache.index import PrefixIndex
from prefixlab.cache.tree import Node
from prefixlab.display.drawing import (
    CACHED,
    COMPUTED,
    FAINT,
    GENERATED,
    LINE,
    bar,
    card,
    filled,
    plural,
    soft,
    text,
    tree,
)
from prefixlab.engine.engine import Engine
from prefixlab.engine.requests import Reply

MONOSPACE = "font-family:ui-monospace,Menlo,Consolas,monospace;font-size:.9em;white-space:pre-wrap"
EDGE_TOKENS = 40  # shown at each end of a long stretch of a prompt
MOST_STRETCHES = 24
MOST_PAGES = 6  # in one line of the tree
MOST_TICKS = 100  # on a timeline


def reply_html(reply: Reply, tokenizer: Any) -> str:
    stretches = [*_prompt_stretches(reply), (reply.token_ids, GENERATED)]
    shown = [
        filled(_abridged(ids, tokenizer), colour, MONOSPACE) for ids, colour in stretches[:MOST_STRETCHES]
    ]
    prose = "".join(shown) + (" …" if len(stretches) > MOST_STRETCHES else "")
    counts = {
        "cached": (reply.cached_tokens, CACHED),
        "computed": (reply.prompt_tokens - reply.cached_tokens, COMPUTED),
        "generated": (len(reply.token_ids), GENERATED),
    }
    shares = bar({f"{tokens:,} {name}": (tokens, colour) for name, (tokens, colour) in counts.items()})
    facts = [f"{reply.cached_tokens:,} of {plural(reply.prompt_tokens, 'prompt token')} cached"]
    facts += [f"miss: {text(reply.miss_reason)}"] if reply.miss_reason else []
    return card("Reply", facts, prose, soft("Tokens") + shares, _timeline(reply.token_times_ms))


def engine_html(engine: Engine) -> str:
    """Only looks, and takes no lock, so it may also be called from `on_step`."""
    profile, index = engine.runner.profile, engine.index
    held = index.num_pages - index.num_available
    expired = sum(_is_expired(node, index) for root in index.roots.values() for node in root.descendants())
    pages = {
        f"{index.num_idle - expired:,} cached": (index.num_idle - expired, CACHED),
        f"{expired:,} expired": (expired, LINE),
        f"{held:,} held by running requests": (held, COMPUTED),
        f"{index.num_free:,} free": (index.num_free, FAINT),
    }
    facts = [
        f"{profile.device.type}, {str(profile.dtype).removeprefix('torch.')}, {engine.backend}",
        f"{plural(index.num_pages, 'page')} of {plural(index.page_tokens, 'token')}",
        "no TTL" if engine.ttl_s is None else f"TTL {engine.ttl_s:,g} s",
    ]
    name = (engine.model.name_or_path or "").rpartition("/")[2] or engine.model.config.model_type
    return card(
        f"Engine: {text(name)}", facts, soft("Pages") + bar(pages), _prefix_tree(index, engine.tokenizer)
    )


def _prompt_stretches(reply: Reply) -> list[tuple[Sequence[int], str]]:
    """A cached prefix and the rest, unless the reply is of prompt modules and says where its parts lie."""
    ids = reply.prompt_ids
    if spans := getattr(reply, "spans", None):
        return [
            (ids[span.start : span.start + span.tokens], COMPUTED if span.source == "computed" else CACHED)
            for span in spans
        ]
    both = [(ids[: reply.cached_tokens], CACHED), (ids[reply.cached_tokens :], COMPUTED)]
    return both if reply.cached_tokens else both[1:]


def _spelled(ids: Sequence[int], tokenizer: Any, most_characters: int) -> str:
    words = "".join(f" {token}" for token in ids) if tokenizer is None else tokenizer.decode(list(ids))
    return text(words.replace("\n", "↵"), most_characters)


def _abridged(ids: Sequence[int], tokenizer: Any) -> str:
    most_characters = 30 * EDGE_TOKENS
    if len(ids) <= 3 * EDGE_TOKENS:
        return _spelled(ids, tokenizer, most_characters)
    first, last = (
        _spelled(end, tokenizer, most_characters) for end in (ids[:EDGE_TOKENS], ids[-EDGE_TOKENS:])
    )
    return f"{first} <em>[… {len(ids) - 2 * EDGE_TOKENS:,} tokens …]</em> {last}"


def _timeline(times_ms: list[float]) -> str:
    """From the request's arrival to its last token, with a tick at each token, or at every n-th."""
    first_ms, last_ms = times_ms[0], times_ms[-1]
    stride = -(-len(times_ms) // MOST_TICKS)
    spans = [
        f'<div style="width:{100 * (end - start) / last_ms:.2f}%;box-sizing:border-box;'
        f'border-right:1px solid currentColor;background:{GENERATED if start else COMPUTED}"></div>'
        for start, end in pairwise([0, *times_ms[:-1:stride], last_ms])
    ]
    legend = filled(soft(f"{first_ms:,.1f} ms to the first token"), COMPUTED)
    if later := len(times_ms) - 1:
        legend += " " + filled(
            soft(f"{later:,} more at {(last_ms - first_ms) / later:,.1f} ms each"), GENERATED
        )
    return f'{soft("Time")}<div style="display:flex;height:10px;margin:4px 0">{"".join(spans)}</div>{legend}'


def _prefix_tree(index: PrefixIndex, tokenizer: Any) -> str:
    """A line for each run of pages up to a fork, under a line for each tenant."""
    pages_below: dict[Node, int] = {}
    for root in index.roots.values():
        for node in reversed([root, *root.descendants()]):
            pages_below[node] = 1 + sum(pages_below[child] for child in node.children)

    def page(node: Node) -> str:
        label = f'<sup style="opacity:.75">{node.page}</sup>{_spelled(node.tokens, tokenizer, 28)}'
        style = f"display:inline-block;margin:1px;border:1px solid {LINE};{MONOSPACE}"
        if node.refcount:
            return filled(label, COMPUTED, style)
        if _is_expired(node, index):
            return filled(f"<del>{label}</del>", FAINT, style)
        return filled(label, CACHED, style)

    def draw(node: Node) -> str:
        if node.parent is None:
            tenant = node.scope[0] if isinstance(node.scope, tuple) else node.scope
            return f"Tenant “{text(tenant)}”" if tenant else "Default tenant"
        run = _run_from(node)
        boxes = [page(each) for each in (run if len(run) <= MOST_PAGES else [run[0], run[-1]])]
        if len(run) > MOST_PAGES:
            boxes.insert(1, soft(f" … {len(run) - 2:,} pages … "))
        return "".join(boxes) + " " + soft(plural(sum(len(each.tokens) for each in run), "token"))

    roots = [root for root in index.roots.values() if root.children]
    outline = tree(roots, lambda node: _run_from(node)[-1].children, pages_below.__getitem__, draw)
    return outline or "Nothing is cached."


def _is_expired(node: Node, index: PrefixIndex) -> bool:
    """Such a page stays in the tree until the next lookup."""
    return index.ttl_s is not None and not node.refcount and index.clock() - node.last_used > index.ttl_s


def _run_from(node: Node) -> list[Node]:
    run = [node]
    while node.parent and len(run[-1].children) == 1:
        run += run[-1].children
    return run
