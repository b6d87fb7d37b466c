"""What goes into the engine and what comes out."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, InitVar, dataclass, field
from numbers import Integral, Real
from typing import Any

from torch import Tensor

from prefixlab.base.errors import InputError

PromptInput = str | Sequence[Mapping[str, Any]] | Sequence[int] | Tensor  # text, chat messages or token ids


def require(condition: bool, name: str, value: object, expected: str) -> None:
    if not condition:
        raise InputError(f"{name} must be {expected}, not {value!r}.")


def require_count(name: str, value: Any) -> None:
    require(isinstance(value, Integral) and int(value) >= 1, name, value, "a whole number of at least 1")


def require_amount(name: str, value: Any) -> None:
    require(isinstance(value, Real) and 0 <= float(value) < math.inf, name, value, "a number of at least 0")


@dataclass(frozen=True)
class Request:
    prompt: PromptInput = field(repr=False)
    max_new_tokens: int = 32
    _: KW_ONLY
    tenant: str = ""  # tenants never share cached tokens
    temperature: float = 0.0  # 0 is greedy
    top_p: float = 1.0
    seed: int | None = None
    ignore_eos: bool = False
    tools: list[Any] | None = field(default=None, repr=False)  # for the chat template
    keep_logits: bool = False
    arrival_s: float = 0.0  # from the start of `Engine.serve`

    def __post_init__(self) -> None:
        require_count("max_new_tokens", self.max_new_tokens)
        require_amount("temperature", self.temperature)
        require_amount("arrival_s", self.arrival_s)
        require_amount("top_p", self.top_p)
        require(0 < self.top_p <= 1, "top_p", self.top_p, "above 0 and at most 1")
        require(isinstance(self.tenant, str), "tenant", self.tenant, "a string")
        require(self.seed is None or isinstance(self.seed, Integral), "seed", self.seed, "a whole number")


@dataclass(frozen=True)
class Reply:
    text: str | None  # None without a tokenizer
    token_ids: list[int]  # with the end-of-sequence token, if that ended it
    prompt_ids: Sequence[int] = field(repr=False)
    cached_tokens: int  # at most prompt_tokens - 1: logits are not cached, so the last token always runs
    # "new", "diverged at token N" (from 0), "expired" or "evicted". None if the prompt was all cached, or
    # only adds to what was.
    miss_reason: str | None
    token_times_ms: list[float] = field(repr=False)  # from the request's arrival to each token on the host
    logits: Tensor | None = field(default=None, repr=False, compare=False)  # [tokens, vocabulary], if kept
    tokenizer: InitVar[Any] = None  # only to draw the prompt in a notebook, so never copied or pickled

    def __post_init__(self, tokenizer: Any) -> None:
        vars(self)["tokenizer"] = tokenizer

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"tokenizer": None}

    def _repr_html_(self) -> str:
        from prefixlab.engine.cards import reply_card

        stretches = [*self._prompt_stretches(), (self.token_ids, "generated")]
        return reply_card(
            stretches, self.cached_tokens, self.miss_reason, self.token_times_ms, vars(self)["tokenizer"]
        )

    def _prompt_stretches(self) -> list[tuple[Sequence[int], str]]:
        ids = self.prompt_ids
        return [(ids[: self.cached_tokens], "cached"), (ids[self.cached_tokens :], "computed")]

    @property
    def prompt_tokens(self) -> int:
        return len(self.prompt_ids)

    @property
    def ttft_ms(self) -> float:
        return self.token_times_ms[0]

    @property
    def e2e_ms(self) -> float:
        return self.token_times_ms[-1]


@dataclass(frozen=True)
class StepRecord:
    """What one forward pass did, for `Engine.serve`'s `on_step`."""

    ms: float  # planning included
    decode_requests: int
    context_tokens: int  # summed over the decoding requests
    prefill_tokens: int
    prefill_cached_tokens: int  # already in pages before the prefilled tokens, summed over their requests
