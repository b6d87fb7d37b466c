"""Invented request bodies, the same one in each provider's format."""

import random

APIS = ("anthropic", "chat", "responses")
MODELS = {"anthropic": "claude-sonnet-5", "chat": "gpt-5.2", "responses": "gpt-5.6-sol"}
_WORDS = ["basil", "bench", "compost", "drain", "fern", "graft", "hose", "kale", "mulch", "prune", "root"]


def prose(topic, lines=100):
    """About 70 bytes a line, and no line in common with another topic's."""
    rng = random.Random(topic)
    return "\n".join(" ".join(rng.choices(_WORDS, k=12)).capitalize() + "." for _ in range(lines))


RULES = prose("rules")


def tool(name, properties=("bench", "litres")):
    return name, {"type": "object", "properties": {key: {"type": "integer"} for key in properties}}


def body(api, system=RULES, turns=("Which crop is on the third bench?",), tools=(), **parameters):
    """Marks the last system block and the end. A turn, like `system`, is a text or a list of texts."""
    text_type = "input_text" if api == "responses" else "text"

    def parts(content):
        return [
            {"type": text_type, "text": text} for text in ([content] if isinstance(content, str) else content)
        ]

    opening = parts(system)
    messages = [
        {"role": ("user", "assistant")[index % 2], "content": turn if isinstance(turn, str) else parts(turn)}
        for index, turn in enumerate(turns)
    ]
    if api == "anthropic":
        opening[-1]["cache_control"] = {"type": "ephemeral"}
        fields = {
            "tools": [{"name": name, "input_schema": schema} for name, schema in tools],
            "system": opening,
            "messages": messages,
            "cache_control": {"type": "ephemeral"},
        }
    elif api == "chat":
        functions = [{"name": name, "parameters": schema} for name, schema in tools]
        fields = {
            "tools": [{"type": "function", "function": function} for function in functions],
            "messages": [{"role": "system", "content": opening}, *messages],
        }
    else:
        opening[-1]["prompt_cache_breakpoint"] = {"mode": "explicit"}
        fields = {
            "tools": [{"type": "function", "name": name, "parameters": schema} for name, schema in tools],
            "input": [{"role": "developer", "content": opening}, *messages],
        }
    return {"model": MODELS[api], **fields, **parameters}


def chat_turns(topic, count):
    return [prose(f"{topic} {turn}", 5) for turn in range(count)]
