"""Anthropic's side calls, and Claude Code's transcripts."""

from collections.abc import Iterator

from prefixlab.workload.files.log_records import LogRecord
from prefixlab.workload.readers.usage.producers import CLAUDE_CODE
from prefixlab.workload.readers.usage.response import Object, Response, as_objects

_BILLED_APART = ("compaction", "advisor_message")


def claude_code_reply(record: LogRecord, line: Object) -> Response | None:
    """One of the several lines that Claude Code writes for a reply, unless it made the reply up itself."""
    message = line["message"]
    if type(message.get("usage")) is not dict or message.get("model") == "<synthetic>":
        return None
    session = line.get("sessionId") or line.get("session_id")
    agent = line.get("agentId") or line.get("parent_tool_use_id")
    if not agent and line.get("isSidechain"):
        agent = "sidechain"
    message["id"] = message.get("id") or line.get("requestId")
    message["timestamp"] = line.get("timestamp")
    message["conversation"] = f"{session}/{agent}" if agent else session
    message["parent_conversation"] = session if agent else None
    return Response(CLAUDE_CODE, record, message)


def with_side_calls(response: Response) -> Iterator[Response]:
    """What `usage.iterations` bills on top of a message, each at its own model and size; then the message."""
    message, usage = response.body, response.body["usage"]
    iterations = as_objects(usage["iterations"])
    fallback = next((entry for entry in iterations if entry.get("type") == "fallback_message"), None)
    if fallback and fallback.get("model"):
        message["model"] = fallback["model"]  # a stream opens with the name of the model that declined
    terms = {key: usage.get(key) for key in ("service_tier", "inference_geo")}
    for index, entry in enumerate(iterations):
        model = entry.get("model") or message.get("model")
        declined_after_output = fallback and model != message.get("model") and entry.get("output_tokens")
        if entry.get("type") in _BILLED_APART or declined_after_output:
            call = {
                "id": message.get("id") and f"{message['id']}/{index}",
                "model": model,
                "usage": terms | entry,
                "side_call": str(entry.get("type")),
                "diagnostics": None,
            }
            yield response._replace(body=message | call)
    yield response
