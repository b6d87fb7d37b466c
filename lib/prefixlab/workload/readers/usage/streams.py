"""Streams that spread one response over several records, with no id to tie them together."""

from collections import Counter
from collections.abc import Iterator

from prefixlab.workload.files.log_records import LogRecord
from prefixlab.workload.readers.usage.producers import ANTHROPIC_MESSAGES
from prefixlab.workload.readers.usage.response import Object, Response, as_object, as_objects

ANTHROPIC_EVENTS = ("message_start", "message_delta")


class AnthropicStreams:
    """Events follow their `message_start`. Concurrent streams need the logger's own name for each."""

    def __init__(self, remarks: Counter[str]) -> None:
        self._remarks = remarks
        self._open: dict[str, Response] = {}
        self._without_delta: set[str] = set()

    def read(self, record: LogRecord, event: Object) -> Iterator[Response]:
        name = str(event.get("stream"))
        if event["type"] == "message_start":
            if name in self._open:
                yield self._end(name)
            self._open[name] = Response(ANTHROPIC_MESSAGES, record, event | as_object(event.get("message")))
            self._without_delta.add(name)
        elif name in self._open:
            # A delta's counts are running totals, and the split by lifetime is only in the first event.
            counts = {key: count for key, count in as_object(event.get("usage")).items() if count is not None}
            message = self._open[name].body
            message["usage"] = as_object(message.get("usage")) | counts
            self._without_delta.discard(name)
        else:
            self._remarks["Streams left out because the log lacks their message_start"] += 1

    def close(self) -> list[Response]:
        return [self._end(name) for name in list(self._open)]

    def _end(self, name: str) -> Response:
        if name in self._without_delta:
            self._remarks["Streams that stop early, so that their output is counted too low"] += 1
        return self._open.pop(name)


class GeminiChunks:
    """Every chunk repeats the prompt's count, and only the last has a finish reason and the totals."""

    def __init__(self) -> None:
        self._unfinished: list[Response] = []

    def read(self, chunk: Response) -> Iterator[Response]:
        candidates = as_objects(chunk.body.get("candidates"))
        has_id = chunk.body.get("responseId") or chunk.body.get("response_id")
        if has_id or not candidates:
            yield chunk
            return
        if self._unfinished and _prompt_tokens(self._unfinished[-1]) != _prompt_tokens(chunk):
            yield from self.close()
        if any(each.get("finishReason") or each.get("finish_reason") for each in candidates):
            self._unfinished = []
            yield chunk
        else:
            self._unfinished.append(chunk)

    def close(self) -> list[Response]:
        """The chunks that no last one followed. Each may be a whole response that lacks a finish reason."""
        responses, self._unfinished = self._unfinished, []
        return responses


def _prompt_tokens(chunk: Response) -> object:
    usage = as_object(chunk.body.get("usageMetadata") or chunk.body.get("usage_metadata"))
    return usage.get("promptTokenCount", usage.get("prompt_token_count"))
