"""What reuse beyond prefixes saves, and what it costs in accuracy, on a generated lookup task."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import pandas as pd

from prefixlab.base.errors import InputError
from prefixlab.engine.engine import Engine
from prefixlab.engine.modules import Schema
from prefixlab.engine.requests import Reply, require, require_count

# A surname must be copied from after its first name. A model of 135M parameters can do that much.
INTRODUCTION = "These are the records of a lost property office.\n\n"
FACT = "Owner: {first_name} {surname}. Locker: {number}.\n"
FILLER = "Shelf {number} was checked, and nothing was found there.\n"
QUESTION = "One of these owners came back today.\nOwner: {first_name}"
FIRST_NAMES = """
    Adam Alice Amy Anna Ben Betty Brian Bruce Carl Carol Clara Daniel David Diana Donald Edward Ellen
    Emily Emma Eric Frank Fred Gary George Grace Harry Helen Henry Ian Irene Ivan Jack Jane Jason Julia
    Karen Kate Kevin Laura Linda Lisa Lucy Maria Mark Martha Nancy Nick Oscar Paul Peter Rachel Robert
    Ruth Sam Sarah Simon Sophie Steve Susan Tim Tina Tom Victor Wendy
""".split()  # noqa: SIM905
SURNAMES = """
    Baker Brown Clark Cooper Davis Evans Fisher Green Hall Harris Hill Jones King Lee Lewis Miller Moore
    Morgan Parker Reed Scott Smith Stone Taylor Turner Walker Ward White Wilson Wood Wright Young
""".split()  # noqa: SIM905


@dataclass(frozen=True)
class Question:
    modules: list[str]  # in the schema's order, so that every method gets the same tokens
    text: str
    answer: str


def generate_lookup_task(
    questions: int, documents: int, facts: int, filler: int, seed: int
) -> tuple[dict[str, str], list[Question]]:
    """An introduction, two more records than a prompt holds, and questions about a fact in their prompt."""
    for name, count in {"questions": questions, "documents": documents, "facts": facts}.items():
        require_count(name, count)
    require(isinstance(filler, int) and filler >= 0, "filler", filler, "a whole number of lines")
    records, most = documents + 2, len(FIRST_NAMES)
    require(records * facts <= most, "(documents + 2) × facts", records * facts, f"at most {most}")

    rng = random.Random(seed)
    first_names = iter(rng.sample(FIRST_NAMES, records * facts))
    owners = [[(next(first_names), rng.choice(SURNAMES)) for _ in range(facts)] for _ in range(records)]
    modules = {"introduction": INTRODUCTION}
    for record, names in enumerate(owners):
        lines = [FACT.format(first_name=a, surname=b, number=rng.randrange(10, 100)) for a, b in names]
        lines += [FILLER.format(number=rng.randrange(10, 100)) for _ in range(filler)]
        rng.shuffle(lines)
        modules[f"record {record}"] = "".join(lines)
    asked = []
    for _ in range(questions):
        chosen = sorted(rng.sample(range(records), documents))
        first_name, surname = rng.choice(owners[rng.choice(chosen)])
        prompt = ["introduction", *(f"record {record}" for record in chosen)]
        asked.append(Question(prompt, QUESTION.format(first_name=first_name), f" {surname}"))
    return modules, asked


def measure_module_quality(
    engine: Engine,
    *,
    shares: Sequence[float] = (0, 0.05, 0.15, 0.5, 1),
    questions: int = 12,
    documents: int = 4,
    facts: int = 4,
    filler: int = 0,
    seed: int = 0,
) -> pd.DataFrame:
    """One row for full prefill, one for modules at the schema's positions, and one for each repaired share.

    A prompt holds `documents` records, each with `facts` lines to look up among `filler` other lines.
    `ttft_ms` and `speedup` are medians over the questions, and the rest are means. `kl_nats` and
    `top_token_agreement` compare the answer's first token with full prefill's, on the same prompt tokens.
    """
    if engine.tokenizer is None:
        raise InputError("The lookup task is text, so it needs a pretrained model with its tokenizer.")
    modules, asked = generate_lookup_task(questions, documents, facts, filler, seed)
    schema = Schema(engine, modules)
    repairs = [None, *dict.fromkeys(shares)]
    for repair in repairs:  # untimed: the first move probes the model, and new pages are slow to touch
        schema.generate(asked[0].modules, asked[0].text, 1, repair=repair)

    rows = []
    for question in asked:
        answer_tokens = len(engine.tokenizer(question.answer, add_special_tokens=False)["input_ids"])
        options: dict[str, Any] = {"max_new_tokens": answer_tokens, "keep_logits": True}
        replies = [schema.generate(question.modules, question.text, repair=r, **options) for r in repairs]
        # A tenant of its own finds nothing cached, and unlike a reset leaves the user's schemas alone.
        full = engine.generate(replies[0].prompt_ids, tenant=uuid4().hex, **options)
        rows.append(_row("full prefill", None, full, full, question.answer))
        for repair, reply in zip(repairs, replies, strict=True):
            method = "schema positions" if repair is None else "repaired"
            rows.append(_row(method, repair, reply, full, question.answer))

    groups = pd.DataFrame(rows).groupby(["method", "share"], sort=False, dropna=False)
    table = groups.mean()
    table[["ttft_ms", "speedup"]] = groups[["ttft_ms", "speedup"]].median()
    return table.reset_index().assign(questions=questions)


def _row(method: str, share: float | None, reply: Reply, full: Reply, answer: str) -> dict[str, Any]:
    assert reply.logits is not None and full.logits is not None and reply.text is not None
    log_p, log_q = (logits[0].double().log_softmax(-1) for logits in (full.logits, reply.logits))
    return {
        "method": method,
        "share": math.nan if share is None else share,
        "prompt_tokens": reply.prompt_tokens,
        "computed_tokens": reply.prompt_tokens - reply.cached_tokens,
        "ttft_ms": reply.ttft_ms,
        "speedup": full.ttft_ms / reply.ttft_ms,
        "kl_nats": float((log_p.exp() * (log_p - log_q)).sum()),
        "top_token_agreement": reply.token_ids[0] == full.token_ids[0],
        "accuracy": reply.text.strip() == answer.strip(),
    }
