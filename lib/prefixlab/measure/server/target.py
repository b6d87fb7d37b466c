"""An OpenAI- or Anthropic-compatible server as a Target."""

import time
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

from prefixlab.base.errors import InputError
from prefixlab.base.units import billed, usd
from prefixlab.measure.endpoint import Endpoint
from prefixlab.measure.server.client import Client, RequestFailed
from prefixlab.measure.server.protocols import Answer, AnthropicMessages, OpenAIChat
from prefixlab.measure.server.spending import COUNTS, Budget, find_prices
from prefixlab.measure.target import RATE_LIMIT, Call, Progress, Result, Stop, Target, random_letters
from prefixlab.records.measurement import DeviceFacts, EngineFacts, ModelFacts
from prefixlab.workload.files.log_records import LogRecord
from prefixlab.workload.readers.usage.table import read_usage

OPEN_SERVERS = ("vllm", "sglang", "llamacpp")  # as each names itself in its list of models
MAX_RETRIES = 2
MAX_RETRY_WAIT_S = 60
MAX_FAILED_WAVES = 5  # in a row

_CHECK_KEY = "Export a valid key, and name its variable with --key-env."
KEY_REMEDIES = {"HTTP 401": _CHECK_KEY, "HTTP 403": _CHECK_KEY}
# Before any request has succeeded, these too mean a mistake in the set-up.
SETUP_REMEDIES = KEY_REMEDIES | {
    "no connection": "Check --endpoint, and that the server is running.",
    "HTTP 400": "Check --model and --protocol, and that the prompts fit the server's context.",
    "HTTP 404": "Check --model, --protocol and the path in --endpoint.",
    **{f"HTTP {status}": "Redirects are not followed: give the final URL." for status in range(301, 309)},
}


class ServerTarget(Target):
    def __init__(self, endpoint: Endpoint, model: str | None, progress: Progress) -> None:
        self.endpoint = endpoint
        self._progress = progress
        self._protocol = AnthropicMessages() if endpoint.speaks_anthropic else OpenAIChat()
        self._client = Client(endpoint, endpoint.key(endpoint.key_env))
        self._other_client = self._client
        if endpoint.other_key_env:
            self._other_client = Client(endpoint, endpoint.key(endpoint.other_key_env))
        self._has_answered = False
        self._failed_waves = 0

        listed = self._find_model(model)
        self._served_name = str(listed["id"])
        path = Path(self._served_name)  # servers name a model by its folder, which may be in a home
        context_tokens = listed.get("max_model_len") or (listed.get("meta") or {}).get("n_ctx")
        self.model = ModelFacts(
            name=path.name if path.is_absolute() else self._served_name,
            max_context_tokens=endpoint.context_tokens or context_tokens,
        )
        name = listed["owned_by"] if listed.get("owned_by") in OPEN_SERVERS else endpoint.host
        self.engine = EngineFacts(name=name, cache_tokens=endpoint.cache_tokens)
        prices = find_prices(endpoint, self._served_name)
        self.budget = None if prices is None else Budget(prices, endpoint.max_usd)
        if self.budget:
            self.paid, self.minimum_prefix_tokens = True, self.budget.minimum_prefix_tokens

    def filler(self, tokens: int) -> str:
        return random_letters(tokens)

    def device(self) -> DeviceFacts:
        return DeviceFacts(name=self.endpoint.gpu or "not stated", gpus=self.endpoint.gpus)

    def approve(self, sizes: Iterable[tuple[int, int]]) -> None:
        if self.budget is None:
            self._progress(f"{self.endpoint.host} is taken to be free. If it is not, give --price.")
            return
        estimate_usd = self.budget.estimate_usd(sizes)
        estimate = f"Estimated cost if nothing is cached: {billed(estimate_usd)} as {self.budget.model}"
        if estimate_usd > self.budget.max_usd:
            raise InputError(
                f"{estimate}, over the cap of {usd(self.budget.max_usd)}. Nothing was spent. "
                "Raise --max-usd, or pass --self-hosted if the server is your own."
            )
        self._progress(f"{estimate}. The run stops at {usd(self.budget.max_usd)}.")

    def send(self, calls: Sequence[Call]) -> list[Result]:
        if self._failed_waves >= MAX_FAILED_WAVES:
            raise Stop(f"Stopped because {self.endpoint.host} failed {MAX_FAILED_WAVES} times in a row.")
        if self.budget:
            self.budget.check(calls)
        # Unlike an executor's, this pool's threads do not hold the program open after Ctrl-C.
        with ThreadPool(len(calls)) as pool:
            wave_start = time.perf_counter()
            results = pool.map(lambda call: self._send_one(call, wave_start), calls, chunksize=1)

        succeeded = any(result.failure is None for result in results)
        self._has_answered |= succeeded
        self._failed_waves = 0 if succeeded else self._failed_waves + 1
        for result in results:
            self._raise_if_misconfigured(result.failure)
        results = list(map(_with_counts, results))
        return list(map(self.budget.charge, calls, results)) if self.budget else results

    def _send_one(self, call: Call, wave_start: float) -> Result:
        time.sleep(call.delay_s)
        retries = 0
        while True:
            try:
                return replace(self._stream(call, wave_start), retries=retries)
            except RequestFailed as failed:
                # Only a refused request is tried again. Any other may have warmed the cache.
                if failed.failure != RATE_LIMIT or retries == MAX_RETRIES:
                    return Result(failure=failed.failure, retries=retries)
                wait_s = 2**retries if failed.retry_after_s is None else failed.retry_after_s
                time.sleep(min(wait_s, MAX_RETRY_WAIT_S))
                retries += 1

    def _stream(self, call: Call, wave_start: float) -> Result:
        client, body = self._other_client if call.other_key else self._client, self._body(call)
        answer, chunk_times = Answer(), []
        start = time.perf_counter()
        try:
            with closing(client.stream(self._protocol.path, body)) as events:
                for event in events:
                    now = time.perf_counter()
                    if now - start > self.endpoint.timeout_s:
                        raise RequestFailed("timeout")
                    if self._protocol.read(event, answer):
                        chunk_times.append(now)
        except (AttributeError, LookupError, TypeError, ValueError):
            raise RequestFailed("malformed reply") from None
        end = time.perf_counter()
        if not answer.finished:
            raise RequestFailed("broken stream")
        return Result(
            raw_usage=answer.usage or None,
            ttft_ms=1000 * (chunk_times[0] - start) if chunk_times else None,
            e2e_ms=1000 * (end - start),
            chunk_times_ms=[1000 * (moment - wave_start) for moment in chunk_times],
            text=answer.text,
        )

    def _body(self, call: Call) -> dict[str, Any]:
        body = self._protocol.body(call, self.endpoint.is_provider)
        body["model"] = call.model or self._served_name
        if not self.endpoint.is_provider:
            body["temperature"] = 0
        if call.ignore_eos and (self.endpoint.is_free or not self.paid):
            body["ignore_eos"] = True
        if call.tenant:
            body["cache_salt"] = call.tenant
        return body

    def _find_model(self, name: str | None) -> dict[str, Any]:
        """The server's entry for the model. Many servers list nothing, which is fine if it is named."""
        models = []
        if not self.endpoint.is_provider:
            try:
                models = self._client.list_models()
            except RequestFailed as failed:
                if failed.failure == "no connection" or (name is None and failed.failure in KEY_REMEDIES):
                    self._raise_if_misconfigured(failed.failure)
        if name is not None:
            return next((model for model in models if model["id"] == name), {"id": name})
        if len(models) != 1:
            served = "".join(f"\n  {model['id']}" for model in models[:20])
            raise InputError(f"Name the model to use at {self.endpoint.host} with --model.{served}")
        return models[0]

    def _raise_if_misconfigured(self, failure: str | None) -> None:
        remedies = KEY_REMEDIES if self._has_answered else SETUP_REMEDIES
        if failure in remedies:
            raise InputError(f"A request to {self.endpoint.base_url} failed: {failure}. {remedies[failure]}")


def _with_counts(result: Result) -> Result:
    """Read the raw usage as a log's would be read. Impossible counts stay unknown."""
    if result.raw_usage is None:
        return result
    try:
        requests = read_usage([LogRecord(Path("reply"), 1, {"usage": result.raw_usage})]).requests
    except InputError:
        return result
    counts: dict[str, Any] = {name: int(count) for name in COUNTS for count in requests[name].dropna()[:1]}
    return replace(result, **counts)
