"""The two wire formats: how a Call is asked, and what a stream's events say."""

from dataclasses import dataclass, field
from typing import Any

from prefixlab.measure.server.client import RequestFailed
from prefixlab.measure.target import Call

Json = dict[str, Any]

# A stream can end in good order, and yet say that the server gave the reply up.
FAILED_ENDINGS = {"abort": "aborted", "error": "aborted", "content_filter": "refused", "refusal": "refused"}


@dataclass
class Answer:
    """What a stream has said so far."""

    text: str = ""
    usage: Json = field(default_factory=dict)
    finished: bool = False  # a stream that ends before this is broken


class OpenAIChat:
    path = "/chat/completions"

    def body(self, call: Call, is_provider: bool) -> Json:
        body = {
            "messages": call.messages(),
            "max_completion_tokens" if is_provider else "max_tokens": call.output_tokens,
            "stream_options": {"include_usage": True},
        }
        return body | ({"tools": call.tools()} if call.tool else {})

    def read(self, event: Json, answer: Answer) -> bool:
        """Add an event to the answer, and say whether it held content. The first often holds only a role."""
        answer.usage |= event.get("usage") or {}
        if not event.get("choices"):
            return False
        choice = event["choices"][0]
        _raise_if_failed(choice.get("finish_reason"))
        delta = choice.get("delta") or {}
        answer.text += delta.get("content") or ""
        answer.finished |= bool(choice.get("finish_reason"))
        return any(delta.get(key) for key in ("content", "reasoning", "reasoning_content", "tool_calls"))


class AnthropicMessages:
    path = "/messages"

    def body(self, call: Call, is_provider: bool) -> Json:
        prefix = {"type": "text", "text": call.prefix, "cache_control": {"type": "ephemeral"}}
        suffix = {"type": "text", "text": call.suffix}
        body: Json = {"max_tokens": call.output_tokens}
        if call.prefix_role == "system":
            body |= {"system": [prefix], "messages": [{"role": "user", "content": [suffix]}]}
        else:
            body |= {"messages": [{"role": "user", "content": [prefix, suffix]}]}
        if tools := call.tools():
            tool = tools[0]["function"]
            tool["input_schema"] = tool.pop("parameters")
            body["tools"] = [tool]
        return body

    def read(self, event: Json, answer: Answer) -> bool:
        # Usage comes at the start and again, cumulatively, at the end.
        usage = (event.get("message") or event).get("usage") or {}
        answer.usage |= {name: count for name, count in usage.items() if count is not None}
        answer.finished |= event.get("type") == "message_stop"
        delta = event.get("delta") or {}
        _raise_if_failed(delta.get("stop_reason"))
        answer.text += delta.get("text") or ""
        return any(delta.get(key) for key in ("text", "thinking", "partial_json"))


def _raise_if_failed(ending: str | None) -> None:
    if ending in FAILED_ENDINGS:
        raise RequestFailed(FAILED_ENDINGS[ending])
