"""How far are logits from cached keys from the stock model's, and is that rounding or corruption?

Neither equal logits nor equal tokens is the test: in bfloat16 the stock model disagrees with itself when
it adds the same numbers in another order, and a near tie then flips. So the error is set between two
yardsticks: that disagreement, and what a wrong prefix does.
"""

import random

import torch
from torch import Tensor, nn

from prefixlab.engine.engine import Engine
from prefixlab.engine.twin import make_twin
from prefixlab.records.measurement import Fidelity

ROUNDING_MULTIPLE = 4  # of the stock model's disagreement with itself
# That disagreement can be zero by luck, so this much of the logits' spread is always tolerated.
LEAST_TOLERANCE = {torch.bfloat16: 0.06, torch.float16: 0.01}
LEAST_FLOAT32_TOLERANCE = 1e-4


@torch.no_grad()
def measure_fidelity(
    engine: Engine, prefix_tokens: int = 150, suffix_tokens: int = 10, output_tokens: int = 8
) -> Fidelity:
    """Generate on top of a cached prefix that ends inside a page, and compare every position's logits."""
    rng, vocabulary = random.Random(0), range(engine.runner.profile.vocabulary)
    prefix, wrong_prefix = (rng.choices(vocabulary, k=prefix_tokens) for _ in range(2))
    suffix = rng.choices(vocabulary, k=suffix_tokens)
    engine.generate(prefix, 1)
    reply = engine.generate(prefix + suffix, output_tokens, ignore_eos=True, keep_logits=True)
    assert reply.logits is not None and reply.cached_tokens >= prefix_tokens

    stock_model = make_twin(engine.model, "eager")  # sdpa silently drops a soft cap
    rest = suffix + reply.token_ids[:-1]
    cached = reply.logits.cpu()  # [output_tokens, vocabulary], like the three below
    stock = _in_one_pass(stock_model, prefix + rest, output_tokens)
    stock_in_steps = _in_steps(stock_model, prefix + rest, output_tokens)
    stock_on_wrong_prefix = _in_one_pass(stock_model, wrong_prefix + rest, output_tokens)

    error, rounding = _rms(cached - stock), _rms(stock_in_steps - stock)
    spread = _rms(stock - stock.mean(dim=-1, keepdim=True))
    least = LEAST_TOLERANCE.get(engine.runner.profile.dtype, LEAST_FLOAT32_TOLERANCE)
    tolerated = max(ROUNDING_MULTIPLE * rounding, least * spread)
    best, second = stock.topk(2).values.unbind(dim=-1)
    return Fidelity(
        verdict="rounding" if error <= tolerated else "corruption",  # NaN is corruption
        rms_logit_error=error,
        max_logit_error=float((cached - stock).abs().max()),
        tolerated_rms_error=tolerated,
        rounding_rms_error=rounding,
        wrong_prefix_rms_error=_rms(stock_on_wrong_prefix - stock),
        min_top_two_margin=float((best - second).min()),
        top_token_agreement=float((cached.argmax(dim=-1) == stock.argmax(dim=-1)).float().mean()),
        positions=output_tokens,
    )


def _in_one_pass(model: nn.Module, token_ids: list[int], positions: int) -> Tensor:
    ids = torch.tensor([token_ids], device=next(model.parameters()).device)
    return model(input_ids=ids, use_cache=False, logits_to_keep=positions).logits[0].float().cpu()


def _in_steps(model: nn.Module, token_ids: list[int], positions: int) -> Tensor:
    """The same logits by transformers' own cached generation, made to follow the same tokens."""
    ids = torch.tensor([token_ids], device=next(model.parameters()).device)
    prompt = ids[:, : len(token_ids) - positions + 1]
    output = model.generate(  # type: ignore[operator]
        prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=positions,
        do_sample=False,
        eos_token_id=None,
        pad_token_id=0,
        prefix_allowed_tokens_fn=lambda _, so_far: [token_ids[min(len(so_far), len(token_ids) - 1)]],
        output_logits=True,
        return_dict_in_generate=True,
    )
    return torch.cat(output.logits).float().cpu()


def _rms(values: Tensor) -> float:
    return float(values.square().mean().sqrt())
