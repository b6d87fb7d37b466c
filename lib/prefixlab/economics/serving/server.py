"""One replica as the simulator knows it: its fitted step times and its limits."""

from dataclasses import dataclass

import pandas as pd

from prefixlab.base.errors import InputError
from prefixlab.economics.serving.steps import UNLIMITED, StepModel, fit_step_model, measured_points
from prefixlab.records.measurement import Measurement


@dataclass(frozen=True)
class Server:
    steps: StepModel
    cache_tokens: int
    gpus: int = 1  # a CPU, or a server that does not say, counts as one
    max_request_tokens: int = UNLIMITED  # prompt and output together
    max_requests: int = UNLIMITED
    page_tokens: int = 1
    plans_ahead: bool = False  # it takes requests in, and plans the next step, while a step is running
    reads_prefixes_once: bool = False  # by design; otherwise a repeated read is cheap only thanks to L2
    notes: tuple[str, ...] = ()

    def fits(self, requests: pd.DataFrame) -> pd.Series:
        """Which requests are short enough for the model and for the memory."""
        tokens = requests["input_tokens"].clip(lower=1) + requests["output_tokens"].clip(lower=1)
        return (tokens <= min(self.max_request_tokens, self.cache_tokens)).astype(bool)


def describe_server(measurement: Measurement, cache_tokens: int | None = None) -> Server:
    """The Server that a Measurement shows. `cache_tokens` replaces its recorded KV capacity."""
    engine, notes = measurement.engine, []
    if cache_tokens is not None and cache_tokens < 1:
        raise InputError(f"cache_tokens is {cache_tokens}. Give the KV capacity of one replica, at least 1.")
    if not (cache_tokens := cache_tokens or engine.cache_tokens):
        points = measured_points(measurement)
        held = points["requests"] * points["context_tokens"] - points["repeated_tokens"]
        cache_tokens = int((held + points["cached_tokens"] + points["new_tokens"]).max())
        notes.append(
            f"The server's KV capacity is unknown. It is taken as {cache_tokens:,} tokens, the most that it "
            "was seen to hold, which is probably too little: set cache_tokens."
        )
    if not measurement.complete:
        notes.append("The Measurement was interrupted, so the step times rest on a part of its sweep.")
    return Server(
        steps=fit_step_model(measurement),
        cache_tokens=cache_tokens,
        gpus=measurement.device.gpus or 1,
        max_request_tokens=measurement.model.max_context_tokens or UNLIMITED,
        max_requests=engine.max_requests or UNLIMITED,
        page_tokens=1 if engine.in_process else engine.page_tokens or 1,  # ours copies a partly matched page
        # vLLM and SGLang do so by default.
        plans_ahead=not engine.in_process and measurement.device.gpus != 0,
        reads_prefixes_once=engine.in_process,
        notes=tuple(notes),
    )
