"""One engine: first come, first served, with decoding first and prompts in chunks beside it."""

import math
from collections import deque
from dataclasses import dataclass
from heapq import heappop, heappush

from prefixlab.economics.serving.arrivals import SimRequest
from prefixlab.economics.serving.memory import KvMemory
from prefixlab.economics.serving.server import Server
from prefixlab.workload.paths import Spans


@dataclass(slots=True)
class Run:
    """A SimRequest's progress. Times are on the fleet's clock."""

    index: int
    request: SimRequest
    path: Spans
    sent_ms: float
    replica: int = 0
    ready_ms: float = 0.0  # when the scheduler learns of it
    expected_prefill_ms: float = 0.0
    own_tokens: int = 0  # memory beyond its path: the rest of the prompt, and the output
    shared_tokens: int = 0  # of its path, with the requests that were running when it started
    cached_tokens: int = 0
    prefilled_tokens: int = 0
    started_ms: float = math.nan
    first_token_ms: float = math.nan
    ended_ms: float = math.nan
    batch: int = 0  # how many requests were running once it started

    @property
    def is_prefilled(self) -> bool:
        return self.prefilled_tokens == self.request.input_tokens


class Replica:
    """Between events, steps differ only in their growing context, so a stretch of them is one sum."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.memory = KvMemory(server.cache_tokens)
        self.load = 0  # requests, waiting or running
        self.due_ms = math.inf  # when the current stretch ends
        self.busy_ms = 0.0
        self._backlog_ms = 0.0  # the expected prefill of requests that have no token yet
        self._waiting: deque[Run] = deque()
        self._prefilling: deque[Run] = deque()
        self._decoding: list[tuple[int, int, Run]] = []  # a heap by last step
        self._context_tokens = 0  # of all decoding requests
        self._steps_done = 0
        # The current stretch: its start, its steps, the first one's time, and how much each adds to that.
        self._start_ms = 0.0
        self._steps = 0
        self._first_ms = self._growth_ms = 0.0

    def quote_ms(self, run: Run, typical_output_tokens: float) -> float:
        """The delay that a router expects: the prompts ahead, its own, and decoding beside the others."""
        others_ms = typical_output_tokens * self.server.steps.key_ms * self._context_tokens
        return self._backlog_ms + self._expected_prefill_ms(run) + others_ms

    def submit(self, run: Run) -> None:
        steps = self.server.steps
        run.expected_prefill_ms = self._expected_prefill_ms(run)
        self._backlog_ms += run.expected_prefill_ms
        run.ready_ms = run.sent_ms
        if self.server.plans_ahead:
            run.ready_ms += steps.intake_ms + steps.intake_token_ms * run.request.input_tokens
        self._waiting.append(run)
        self.load += 1
        if self.load == 1:
            self._plan(run.ready_ms, run.ready_ms)
        elif len(self._waiting) == 1:
            self._stop_for(run)

    def finish_stretch(self) -> list[Run]:
        """Advance to `due_ms`, plan what follows, and return the requests that have ended."""
        now = self.due_ms
        self.busy_ms += now - self._start_ms
        self._steps_done += self._steps
        self._context_tokens += self._steps * len(self._decoding)
        while self._prefilling and self._prefilling[0].is_prefilled:
            run = self._prefilling.popleft()
            run.first_token_ms = now
            self._backlog_ms -= run.expected_prefill_ms
            self._context_tokens += run.request.input_tokens + 1
            heappush(self._decoding, (self._steps_done + run.request.output_tokens - 1, run.index, run))

        ended = []
        while self._decoding and self._decoding[0][0] == self._steps_done:
            run = heappop(self._decoding)[2]
            run.ended_ms = now
            self._context_tokens -= run.request.input_tokens + run.request.output_tokens
            self.memory.unpin(run.path, run.own_tokens)
            ended.append(run)
        self.load -= len(ended)

        if self._decoding or self._prefilling:
            last_step_ms = self._first_ms + self._growth_ms * (self._steps - 1)
            self._plan(now, now - last_step_ms if self.server.plans_ahead else now)
        elif self._waiting:
            start_ms = max(now, self._waiting[0].ready_ms)
            self._plan(start_ms, start_ms)
        else:
            self.due_ms = math.inf
        return ended

    def _expected_prefill_ms(self, run: Run) -> float:
        steps, cached = self.server.steps, self.memory.match(run.path)
        new = run.request.input_tokens - cached
        return steps.dense_slopes_ms[-1] * new + steps.prefill_attention_ms(cached, new)

    def _plan(self, start_ms: float, known_ms: float) -> None:
        """Begin a stretch at `start_ms`, with the requests that were ready at `known_ms`."""
        server, steps, decoding = self.server, self.server.steps, len(self._decoding)
        budget = steps.max_step_tokens - decoding
        tokens, step_ms = decoding, 0.0
        run = self._prefilling[0] if self._prefilling else None  # only a step's last prompt can be unfinished
        while budget > 0:
            if run is None:
                if not (run := self._admit(start_ms, known_ms)):
                    break
                if not server.plans_ahead:
                    step_ms += steps.intake_ms + steps.intake_token_ms * run.request.input_tokens
            chunk = min(budget, run.request.input_tokens - run.prefilled_tokens)
            step_ms += steps.prefill_attention_ms(run.prefilled_tokens, chunk)
            run.prefilled_tokens += chunk
            tokens += chunk
            budget -= chunk
            run = None

        # An engine that reads each request's keys for it alone still finds a shared prefix in the L2 cache,
        # while the requests move along it together. Beside a prefill, with its larger tiles, they do not.
        repeated = self.memory.repeated_tokens
        if self._prefilling and server.reads_prefixes_once:
            repeated = max(0, repeated - sum(run.shared_tokens for run in self._prefilling))
        elif self._prefilling:
            repeated = 0
        step_ms += steps.dense_ms(tokens) + steps.request_ms * decoding
        step_ms += steps.key_ms * (self._context_tokens - repeated) + steps.repeated_key_ms * repeated

        self._start_ms, self._first_ms, self._growth_ms = start_ms, step_ms, steps.key_ms * decoding
        if self._prefilling:
            self._steps, self.due_ms = 1, start_ms + step_ms
        else:
            self._set_steps(self._decoding[0][0] - self._steps_done)
            if self._waiting and self._waiting[0].ready_ms > known_ms:
                self._stop_for(self._waiting[0])

    def _admit(self, start_ms: float, known_ms: float) -> Run | None:
        """The request at the head of the queue, if there is room for its prompt and all of its output."""
        running = self.load - len(self._waiting)
        if not self._waiting or self._waiting[0].ready_ms > known_ms or running >= self.server.max_requests:
            return None
        run, memory = self._waiting[0], self.memory
        total_tokens = run.request.input_tokens + run.request.output_tokens
        run.shared_tokens = memory.pinned(run.path)
        if total_tokens - run.shared_tokens > memory.unpinned_tokens:
            return None
        # The last token must run for its logits.
        hit = min(memory.match(run.path), run.request.input_tokens - 1)
        run.cached_tokens = run.prefilled_tokens = hit - hit % self.server.page_tokens
        run.own_tokens = total_tokens - sum(tokens for _, tokens in run.path)
        run.started_ms, run.batch = start_ms, running + 1
        memory.pin(run.path, run.own_tokens)
        self._prefilling.append(self._waiting.popleft())
        return run

    def _stop_for(self, run: Run) -> None:
        """Shorten the stretch to end when `run` can first join."""
        if self._steps == 1:
            return
        elapsed_ms = max(0.0, run.ready_ms - self._start_ms)
        # The root of n * first + growth * n * (n - 1) / 2 = elapsed, in a form that allows no growth.
        linear_ms = self._first_ms - self._growth_ms / 2
        steps = 2 * elapsed_ms / (linear_ms + math.sqrt(linear_ms**2 + 2 * self._growth_ms * elapsed_ms))
        self._set_steps(min(self._steps, int(steps) + 1 + self.server.plans_ahead))

    def _set_steps(self, steps: int) -> None:
        self._steps = steps
        self.due_ms = self._start_ms + steps * (self._first_ms + self._growth_ms * (steps - 1) / 2)
