"""Codex logs running totals, and repeats them whenever anything else in its status changes."""

from collections.abc import Iterator

from prefixlab.workload.files.log_records import LogRecord
from prefixlab.workload.readers.usage.producers import CODEX
from prefixlab.workload.readers.usage.response import Object, Response, as_object

LINE_TYPES = ("session_meta", "turn_context", "event_msg", "token_usage_record")


class CodexLog:
    """The session that a file is in the middle of."""

    def __init__(self) -> None:
        self._open({})

    def read(self, record: LogRecord, line: Object) -> Iterator[Response]:
        payload = line["payload"]
        if line["type"] == "session_meta":
            # A fork starts with a copy of its parent's log, whose header opens no new session.
            if self._counted or not self._labels["parent_conversation"]:
                yield from self.close()
                self._open(payload)
        elif line["type"] == "turn_context":
            self._labels["model"] = payload.get("model")
        elif line["type"] == "token_usage_record":
            if usage := as_object(payload.get("usage")):
                self._by_id.append(self._response(record, line, payload.get("response_id"), usage))
        else:
            yield from self._token_count(record, line)

    def close(self) -> list[Response]:
        """End the session, and return the responses logged by id that its running totals missed."""
        missed = [entry for entry in self._by_id if _fingerprint(entry.body["usage"]) not in self._counted]
        self._open({})
        return missed

    def _open(self, meta: Object) -> None:
        spawn = as_object(as_object(as_object(meta.get("source")).get("subagent")).get("thread_spawn"))
        parent = meta.get("forked_from_id") or meta.get("parent_thread_id") or spawn.get("parent_thread_id")
        self._labels = {"conversation": meta.get("id"), "parent_conversation": parent}
        self._totals: Object = {}
        self._counted: set[str] = set()
        self._by_id: list[Response] = []

    def _token_count(self, record: LogRecord, line: Object) -> Iterator[Response]:
        info = as_object(line["payload"].get("info"))
        totals = as_object(info.get("total_token_usage"))
        if totals and totals != self._totals:
            usage = as_object(info.get("last_token_usage")) or _growth(self._totals, totals)
            self._totals = totals
            self._counted.add(_fingerprint(usage))
            # A fork's copy has the same totals as the original, so they serve as the response's id.
            yield self._response(record, line, _fingerprint(totals), usage)

    def _response(self, record: LogRecord, line: Object, response_id: object, usage: Object) -> Response:
        body = self._labels | {"timestamp": line.get("timestamp"), "id": response_id, "usage": usage}
        return Response(CODEX, record, body)


def _growth(before: Object, after: Object) -> Object:
    counts = (key for key in after if type(after[key]) is type(before.get(key, 0)) is int)
    return after | {key: after[key] - before.get(key, 0) for key in counts}


def _fingerprint(usage: Object) -> str:
    return f"{usage.get('input_tokens')}/{usage.get('cached_input_tokens')}/{usage.get('output_tokens')}"
