"""From a request body to a Prompt. Anthropic's and OpenAI's bodies differ too little for three parsers."""

from hashlib import sha256
from typing import Any

import orjson

from prefixlab.base.errors import InputError
from prefixlab.base.spelling import read_seconds
from prefixlab.base.tokens import BYTES_PER_TOKEN, byte_length
from prefixlab.contracts import default_contract
from prefixlab.workload.prompts.prompt import (
    FLAT,
    FRAMING_BYTES,
    MEDIA_TOKENS,
    SETTING,
    TOOL_DEFINITION,
    Block,
    Prompt,
)

# The parameters that invalidate a cache, under the first part of the prompt that they invalidate.
_ANTHROPIC_SETTINGS = {
    "tools": (),
    "system": ("speed",),
    "messages": ("tool_choice", "thinking", "output_config.effort"),
}
_OPENAI_SETTINGS = {
    "tools": (
        "prompt_cache_key",
        "service_tier",
        "reasoning.effort",
        "reasoning_effort",
        "text.format",
        "response_format",
        "text.verbosity",
        "verbosity",
    ),
    "system": (),
    "messages": (),
}
_MARKER_KEYS = ("cache_control", "prompt_cache_breakpoint")
_NOT_SHOWN_TO_MODEL = (*_MARKER_KEYS, "signature", "encrypted_content")
_TEXT_KEY_OF = {
    "text": "text",
    "input_text": "text",
    "output_text": "text",
    "tool_result": "content",
    "function_call_output": "output",
    "custom_tool_call_output": "output",
}
_MEDIA_TYPES = ("image", "image_url", "input_image", "input_audio", "file", "input_file", "document")
_ROLE_OF_SPEAKER = {"human": "user", "ai": "assistant", "model": "assistant"}


def parse_body(body: dict[str, Any], *, anthropic: bool) -> Prompt:
    """The Prompt in a request body. Raises InputError with the path of whatever has the wrong shape."""
    model = body.get("model")
    if not isinstance(model, str | None):
        raise InputError("model must be a string.")
    # Gateways pass Claude's markers through OpenAI's format.
    anthropic = anthropic or default_contract(model).dialect == "anthropic"
    settings = _ANTHROPIC_SETTINGS if anthropic else _OPENAI_SETTINGS

    row = _Row()
    row.add_settings(body, ("model", *settings["tools"]))
    row.add_tools(body, "tools" if "tools" in body else "functions")
    row.add_settings(body, settings["system"])
    for key in ("system", "instructions"):
        row.add_content(body.get(key), "system", key)
    row.add_settings(body, settings["messages"])
    key = "messages" if "messages" in body else "input"
    if isinstance(body.get(key), str):
        row.add_content(body[key], "user", key)
    else:
        for index, message in enumerate(_list(body.get(key), key)):
            row.add_message(message, f"{key}[{index}]")

    prompt = Prompt(row.blocks, row.markers, model=model or None, notes=row.notes)
    if anthropic:
        prompt.automatic_marker = _marker(body)
    else:
        lifetime = _ttl_s(_at(body, "prompt_cache_options.ttl") or body.get("prompt_cache_retention"))
        prompt.markers = {index: own or lifetime for index, own in row.markers.items()}
        if _at(body, "prompt_cache_options.mode") != "explicit":
            prompt.automatic_marker = lifetime
    if body.get("previous_response_id"):
        prompt.markers = None
        prompt.notes.append("History that the server holds (previous_response_id) is not counted.")
    return prompt


def parse_messages(messages: Any, key: str) -> tuple[list[Block], list[str]]:
    """The blocks of a bare list of messages, and notes on them."""
    row = _Row()
    for index, message in enumerate(_list(messages, key)):
        row.add_message(message, f"{key}[{index}]")
    return row.blocks, row.notes


def flat_block(text: str, key: str) -> Block:
    return Block(FLAT, text, byte_length(text), key, ends_message=False)


def setting_block(name: str, value: Any) -> Block:
    text = "" if value is None else value if isinstance(value, str) else _json(value)
    return Block(SETTING, text, 0, name, opaque=True, ends_message=False)


class _Row:
    """Collects blocks. Markers are kept apart, since moving one does not change the prompt."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.markers: dict[int, float] = {}
        self.notes: list[str] = []
        self._run_so_far = "", 0  # its kind, and the number of blocks at its end

    def add_settings(self, body: dict[str, Any], paths: tuple[str, ...]) -> None:
        self.blocks += [setting_block(path, _at(body, path)) for path in paths]

    def add_tools(self, body: dict[str, Any], key: str) -> None:
        for index, tool in enumerate(_list(body.get(key) or [], key)):
            path = f"{key}[{index}]"
            self._add(TOOL_DEFINITION, _json(_shown(_object(tool, path))), path, run="tools")
            self._mark(tool)

    def add_message(self, message: Any, path: str) -> None:
        kind = str(_object(message, path).get("type"))
        if isinstance(role := message.get("role"), str):
            role = _ROLE_OF_SPEAKER.get(role.lower(), role.lower())
            self.add_content(message.get("content"), role, path, ".content")
            for index, call in enumerate(_list(message.get("tool_calls") or [], f"{path}.tool_calls")):
                where = f"{path}.tool_calls[{index}]"
                self._add(role, _json(_object(call, where), orjson.OPT_SORT_KEYS), where, run="calls")
            self._mark(message)
        elif "type" in message:  # an item of the Responses API: a call, its output, or reasoning
            self._add_part(message, "tool" if kind.endswith("_output") else "assistant", path)
        else:
            raise InputError(f"{path} has no role. Give each message a role and content.")

    def add_content(self, content: Any, role: str, path: str, key: str = "") -> None:
        if isinstance(content, str):
            if content or role in ("user", "tool"):  # an empty result is still a turn
                self._add(role, content, path, key, run="results" if role == "tool" else "")
        elif isinstance(content, list):
            for index, part in enumerate(content):
                self._add_part(part, role, f"{path}{key}[{index}]")
        elif content is not None:
            self._add_part(content, role, path + key)

    def _add_part(self, part: Any, role: str, path: str) -> None:
        if isinstance(part, str):
            self._add(role, part, path)
            return
        kind = str(_object(part, path).get("type", "text" if "text" in part else ""))
        if key := _TEXT_KEY_OF.get(kind):
            self.add_content(part.get(key), role if key == "text" else "tool", path, f".{key}")
        elif kind == "document" and _at(part, "source.type") == "text":
            self.add_content(part["source"].get("data"), role, path, ".source.data")
        elif kind in _MEDIA_TYPES:
            digest = sha256(orjson.dumps(_shown(part), option=orjson.OPT_SORT_KEYS)).hexdigest()
            self.blocks.append(Block(role, digest, MEDIA_TOKENS * BYTES_PER_TOKEN, path, opaque=True))
            self.notes.append(f"Each image, sound or file is taken to be {MEDIA_TOKENS:,} tokens.")
        else:
            # The API parses a block's own keys, but the model sees those of a tool's input as they were sent.
            text = _json(dict(sorted(_shown(part).items())))
            self._add(role, text, path, run="calls" if kind in ("tool_use", "function_call") else "")
        self._mark(part)

    def _add(self, role: str, text: str, path: str, key: str = "", *, run: str = "") -> None:
        """Neighbours of the same `run` are one position to a marker that looks back."""
        if run and self._run_so_far == (run, len(self.blocks)):
            self.blocks[-1] = self.blocks[-1]._replace(ends_message=False)
        self._run_so_far = run, len(self.blocks) + 1
        self.blocks.append(Block(role, text, byte_length(text) + FRAMING_BYTES, path, key))

    def _mark(self, holder: dict[str, Any]) -> None:
        if (lifetime := _marker(holder)) is not None:
            self.markers[len(self.blocks) - 1] = lifetime


def _marker(holder: dict[str, Any]) -> float | None:
    for key in _MARKER_KEYS:
        if holder.get(key):
            return _ttl_s(_at(holder, f"{key}.ttl"))
    return None


def _ttl_s(asked: Any) -> float:
    """0 for the provider's default, which is also what OpenAI's "in_memory" means."""
    return read_seconds(str(asked)) or 0 if asked else 0


def _at(value: Any, path: str) -> Any:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _shown(holder: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in holder.items() if key not in _NOT_SHOWN_TO_MODEL}


def _json(value: Any, option: int | None = None) -> str:
    return orjson.dumps(value, option=option).decode()


def _list(value: Any, path: str) -> list[Any]:
    if not isinstance(value, list):
        raise InputError(f"{path} must be a list. Log the request as it was sent.")
    return value


def _object(value: Any, path: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{path} must be an object. Log the request as it was sent.")
    return value
