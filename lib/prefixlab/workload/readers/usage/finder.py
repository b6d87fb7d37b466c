"""Find the billed responses in a log: open envelopes, join streams, and skip what was not charged."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import orjson

from prefixlab.workload.files.log_records import LogRecord
from prefixlab.workload.readers.usage import anthropic, codex, producers, spans, streams
from prefixlab.workload.readers.usage.response import Object, Response, as_object, as_objects

# Stream events, batch results, pages of an export and people's own logs put a response under these.
_ENVELOPES = (
    *("response", "result", "body", "data", "event", "chunk"),
    *("message", "interaction", "metadata", "outputBodyJson"),
)
_INHERITED = (*" ".join(producers.LABELS.values()).split(), "request", "modelId", "stream")
_RESPONSE_OBJECTS = ("chat.completion", "chat.completion.chunk", "response", "interaction")
_FLAT_COUNTS = {"input_tokens", "uncached_input_tokens", "prompt_tokens", "total_input_tokens"}
_BARE_USAGE = {"prompt_tokens_details", "input_tokens_details", "cache_creation", "total_cached_tokens"}


class ResponseFinder:
    def __init__(self) -> None:
        self.remarks: Counter[str] = Counter()  # what was left out or doubtful, and how often
        self.ids_without_usage: set[str] = set()  # a stream gets its usage in a later record, if ever
        self._anthropic = streams.AnthropicStreams(self.remarks)
        self._gemini = streams.GeminiChunks()
        self._codex = codex.CodexLog()

    def find(self, records: Iterable[LogRecord]) -> Iterator[Response]:
        path = None
        for record in records:
            if record.path is not path:
                path = record.path
                yield from self._end_file()
            yield from self._find_in(record, record.value)
        yield from self._end_file()

    def _end_file(self) -> Iterable[Response]:
        return [*_with_details(self._anthropic.close()), *self._gemini.close(), *self._codex.close()]

    def _find_in(self, record: LogRecord, value: Any) -> Iterable[Response]:
        if type(value) is not dict:
            return [found for item in as_objects(value) for found in self._find_in(record, item)]
        kind = value.get("type")
        if kind == "assistant" and type(value.get("message")) is dict:
            reply = anthropic.claude_code_reply(record, value)
            return _with_details([reply]) if reply else ()
        if kind and ("sessionId" in value or "total_cost_usd" in value) and "response" not in value:
            return ()  # Claude Code's other lines only repeat or add up the usage of its replies
        if kind in codex.LINE_TYPES and type(value.get("payload")) is dict:
            return self._codex.read(record, value)
        if kind in streams.ANTHROPIC_EVENTS:
            return _with_details(self._anthropic.read(record, value))
        form = producers.marked_format(value)
        if form is producers.LITELLM or _is_spend_log_row(value):
            return self._spend_log_row(record, value)
        if form is producers.GEMINI:
            return self._gemini.read(Response(form, record, value))
        if form:
            return _with_details([Response(form, record, value)])
        if not _FLAT_COUNTS.isdisjoint(value):
            return _flat_row(record, value)
        if "resourceSpans" in value or "attributes" in value:
            return self._spans(record, value)
        if value.get("object") in _RESPONSE_OBJECTS or (kind == "message" and "model" in value):
            if value.get("id") != "":  # Azure opens a stream with a chunk that belongs to no response
                self.ids_without_usage.add(str(value.get("id") or record.where))
            return ()
        if value.get("usage"):
            self.remarks["Records left out because their usage is in no known format"] += 1
        return self._open_envelope(record, value)

    def _open_envelope(self, record: LogRecord, envelope: Object) -> Iterator[Response]:
        labels = {key: envelope[key] for key in _INHERITED if key in envelope}
        if "custom_id" in envelope:  # a result of a Batch API, whatever tier the response names
            labels["batch_tier"] = "batch"
        if "request_id" in envelope:
            labels["stream"] = envelope["request_id"]
        for key in _ENVELOPES:
            inside = envelope.get(key) or as_object(envelope.get("output")).get(key)
            for item in [inside] if type(inside) is dict else as_objects(inside):
                known = {name: value for name, value in item.items() if value is not None}
                yield from self._find_in(record, labels | known)

    def _spend_log_row(self, record: LogRecord, row: Object) -> Iterator[Response]:
        if str(row.get("cache_hit")).lower() == "true":
            self.remarks["Requests left out because LiteLLM's own response cache answered them"] += 1
            return
        if isinstance(row.get("metadata"), str):  # as a dump of the database has it
            try:
                row["metadata"] = orjson.loads(row["metadata"] or "{}")
            except orjson.JSONDecodeError:
                raise record.error("metadata is not valid JSON. Export the spend log again.") from None
        yield Response(producers.LITELLM, record, row)

    def _spans(self, record: LogRecord, value: Object) -> Iterator[Response]:
        for attributes in spans.spans_with_usage(value):
            if spans.is_summary(attributes):
                self.remarks["Agent and tool spans left out because they only add up their calls"] += 1
            else:
                yield Response(producers.OTEL_SPANS, record, attributes)


def _is_spend_log_row(row: Object) -> bool:
    return ("startTime" in row or "cache_hit" in row) and ("call_type" in row or "spend" in row)


def _flat_row(record: LogRecord, row: Object) -> Iterable[Response]:
    """A row of a table, or a usage object that was logged without its response."""
    if not _BARE_USAGE.isdisjoint(row) and (form := producers.marked_format({"usage": row})):
        return _with_details([Response(form, record, row | {"usage": row})])
    return [Response(producers.table_format(row), record, row)]


def _with_details(responses: Iterable[Response]) -> Iterator[Response]:
    """Make sense of the lists in each response's usage, which paths cannot reach."""
    for response in responses:
        usage = as_object(response.body.get("usage"))
        if "cacheDetails" in usage:
            writes = {
                str(part.get("ttl")): part.get("inputTokens") for part in as_objects(usage["cacheDetails"])
            }
            response.body["writes_by_ttl"] = {"1h": 0} | writes  # Bedrock lists only what was written
        if usage.get("iterations") and "side_call" in response.format.fields:
            yield from anthropic.with_side_calls(response)
        else:
            yield response
