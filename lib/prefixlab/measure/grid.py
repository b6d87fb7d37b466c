"""Which lengths and batches a sweep measures."""

from dataclasses import dataclass, replace
from typing import Self

from prefixlab.base.errors import InputError

TEMPLATE_TOKENS = 64  # room for what a chat template adds
PAGE_SLACK_TOKENS = 256  # a request's part-filled pages: the one it copies and the one it ends in


@dataclass(frozen=True)
class Batch:
    """Requests that decode together, spread evenly over `prefixes` common prefixes."""

    requests: int
    own_tokens: int
    shared_tokens: int = 0
    prefixes: int = 0
    # For each (cached, new) here, one more request arrives in mid-flight and makes a mixed step.
    arrivals: tuple[tuple[int, int], ...] = ()

    @property
    def prompt_tokens(self) -> int:
        return self.shared_tokens + self.own_tokens


@dataclass(frozen=True)
class Grid:
    """Each prefix is measured cold and warm with the first suffix, then warm with every other length."""

    prefix_tokens: tuple[int, ...]
    suffix_tokens: tuple[int, ...] = (32,)
    output_tokens: tuple[int, ...] = (8,)
    batches: tuple[Batch, ...] = ()
    batch_steps: int = 8  # the tokens that each request of a batch generates
    repeats: int = 3
    budget_s: float | None = None  # a further repeat starts only if it should end within this time
    full_context: bool = False  # add the longest prefix that the model and the cache can hold

    def __post_init__(self) -> None:
        lengths = [*self.prefix_tokens, *self.suffix_tokens, *self.output_tokens, self.repeats]
        if not (self.prefix_tokens and self.suffix_tokens) or min(lengths) < 1:
            raise InputError("A grid needs a prefix and a suffix, and lengths and repeats of at least 1.")

    def fitted(self, context_tokens: int, cache_tokens: int, max_requests: int, max_step_tokens: int) -> Self:
        """The part of this grid that a target with these limits can run without evicting or queueing."""
        room = min(context_tokens - TEMPLATE_TOKENS, cache_tokens - PAGE_SLACK_TOKENS)
        suffixes = tuple(tokens for tokens in self.suffix_tokens if tokens <= room // 4)
        outputs = tuple(tokens for tokens in self.output_tokens if tokens <= room // 4)
        longest = room - max(suffixes, default=room) - max(outputs, default=1)
        prefixes = [tokens for tokens in self.prefix_tokens if tokens <= longest]
        if longest < 1:
            raise InputError(f"There is room for only {max(room, 0):,} tokens, too few for this sweep.")
        if self.full_context or len(prefixes) < len(self.prefix_tokens):
            prefixes = [*(tokens for tokens in prefixes if tokens < 0.8 * longest), longest]

        batches = []
        for batch in self.batches:
            each = batch.own_tokens + self.batch_steps + PAGE_SLACK_TOKENS
            spare = cache_tokens - batch.prefixes * batch.shared_tokens - batch.requests * each
            if spare < 0 or batch.requests > max_requests or batch.prompt_tokens + self.batch_steps > room:
                continue
            arrivals = tuple(
                (cached, new)
                for cached, new in batch.arrivals
                if cached + new <= min(room, spare - PAGE_SLACK_TOKENS)
                and batch.requests + new <= max_step_tokens
                and batch.requests < max_requests
            )
            batches.append(replace(batch, arrivals=arrivals))
        return replace(
            self,
            prefix_tokens=tuple(prefixes),
            suffix_tokens=suffixes,
            output_tokens=outputs,
            batches=tuple(batches),
            full_context=False,
        )


CPU_GRID = Grid(
    prefix_tokens=(256, 512, 1024, 2048),
    suffix_tokens=(32, 8, 128),
    output_tokens=(4, 12),
    batches=(
        Batch(2, 256),
        Batch(4, 128, arrivals=((256, 32), (0, 128))),
        Batch(16, 16),
        Batch(8, 8, shared_tokens=512, prefixes=1),
        Batch(8, 8, shared_tokens=256, prefixes=2),
    ),
    batch_steps=6,
    repeats=5,
    budget_s=55,
)

GPU_GRID = Grid(
    prefix_tokens=(512, 2048, 8192, 32_768, 65_536),
    suffix_tokens=(128, 16, 512, 2048, 4096),
    output_tokens=(32, 128),
    batches=(
        Batch(8, 512, arrivals=((0, 512), (8192, 128))),
        Batch(8, 8192),
        Batch(32, 512),
        Batch(32, 4096, arrivals=((0, 1024), (8192, 128), (32_768, 1024))),
        Batch(64, 2048),
        Batch(128, 512),
        Batch(256, 512),
        Batch(4, 65_536),
        Batch(2, 122_880),
        Batch(32, 128, shared_tokens=8192, prefixes=1),
        Batch(32, 128, shared_tokens=8192, prefixes=8),
        Batch(64, 128, shared_tokens=16_384, prefixes=1),
        Batch(64, 128, shared_tokens=16_384, prefixes=4, arrivals=((16_384, 128), (0, 1024))),
        Batch(8, 128, shared_tokens=65_536, prefixes=1),
    ),
    batch_steps=64,
    repeats=7,
    budget_s=420,
    full_context=True,
)

# Every prefix passes most providers' minimum, and the whole costs well under a dollar on a mid-priced model.
PAID_GRID = Grid(
    prefix_tokens=(2048, 4608),
    suffix_tokens=(32, 512),
    output_tokens=(64,),
    batches=(Batch(4, 32, shared_tokens=2048, prefixes=1),),
    batch_steps=128,
)
