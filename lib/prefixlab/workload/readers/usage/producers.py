"""Where each producer of usage logs keeps each number. To support another, add an entry here.

A format maps columns to paths, as `Columns` reads them. Producers disagree on what "input" means:
it goes in `input_tokens` if it includes the cache's reads and writes, and in `uncached_input_tokens`
if it does not. The log's producer decides that, not the model's vendor.

Columns that a Workload does not have are folded into those that it has: see `table`.
"""

from dataclasses import dataclass, replace
from typing import Any

from prefixlab.base.spelling import ttl_label
from prefixlab.contracts import long_lifetimes
from prefixlab.workload.files.log_records import CONVERSATION_KEYS, TIME_KEYS

LONG_WRITES = "cache_write_<ttl>_tokens"  # a column for each long lifetime in the contracts, such as 1h

# What people log beside a response. A format's own paths are tried at the *, or else last.
LABELS = {
    "time": " ".join([TIME_KEYS[0], "*", *TIME_KEYS[1:]]),
    "model": "model",
    "tenant": "tenant",
    "project": "project",
    "conversation": " ".join(["conversation.id", *CONVERSATION_KEYS]),
    "parent_conversation": "parent_conversation",
    "task": "task task_id",
    "task_class": "task_class",
    "success": "success",
    "service_tier": "batch_tier service_tier",
    "ttft_ms": "ttft_ms",
    "e2e_ms": "e2e_ms",
}


@dataclass(frozen=True, eq=False)
class UsageFormat:
    name: str
    fields: dict[str, str]
    marks: str = ""  # paths of two keys; any one of them identifies a record
    provider: str | None = None  # only if the format proves it: many servers copy OpenAI's and Anthropic's
    omits_zeros: bool = False  # otherwise an absent count is unknown
    revises_input: bool = False  # later lines of one response may change its input count
    may_omit_writes_from_input: bool = False
    # Patterns for the models whose counts this producer bends.
    thoughts_only_in_total: str | None = None
    input_may_include_cache: str | None = None

    def all_fields(self) -> dict[str, str]:
        merged = {}
        for name in LABELS | self.fields:
            before, _, after = LABELS.get(name, "").partition("*")
            paths = f"{before} {self.fields.get(name, '')} {after}"
            for label in map(ttl_label, long_lifetimes()) if name == LONG_WRITES else [""]:
                merged[name.replace("<ttl>", label)] = paths.replace("<ttl>", label)
        return merged


ANTHROPIC_MESSAGES = UsageFormat(
    "anthropic_messages",
    marks="usage.input_tokens usage.cache_read_input_tokens",
    fields={
        "id": "id",
        "model": "request.model",
        "uncached_input_tokens": "usage.input_tokens",
        "cache_read_tokens": "usage.cache_read_input_tokens",
        "cache_write_tokens": "usage.cache_creation_input_tokens",
        "cache_write_short_tokens": "usage.cache_creation.ephemeral_5m_input_tokens",
        LONG_WRITES: "usage.cache_creation.ephemeral_<ttl>_input_tokens",
        "output_tokens": "usage.output_tokens",
        "service_tier": "usage.service_tier",
        "speed": "usage.speed",
        "inference_geo": "usage.inference_geo",
        "reported_miss_reason": "diagnostics.cache_miss_reason.type",
        "side_call": "side_call",
    },
)

CLAUDE_CODE = replace(ANTHROPIC_MESSAGES, name="claude_code", marks="", revises_input=True)

OPENAI_RESPONSES = UsageFormat(
    "openai_responses",
    marks="usage.input_tokens_details usage.cached_input_tokens",
    fields={
        "id": "id",
        "time": "created_at",
        "model": "request.model",
        "input_tokens": "usage.input_tokens",
        "cache_read_tokens": "usage.input_tokens_details.cached_tokens usage.cached_input_tokens",
        "cache_write_tokens": "usage.input_tokens_details.cache_write_tokens usage.cache_write_input_tokens",
        "cache_write_short_tokens": "usage.input_tokens_details.cache_write_tokens_details.ttl_30m_tokens",
        LONG_WRITES: "usage.input_tokens_details.cache_write_tokens_details.ttl_<ttl>_tokens",
        "output_tokens": "usage.output_tokens",
        "reported_cost_usd": "usage.cost.total_cost usage.cost",
        "reported_miss_reason": "prompt_cache_diagnostics.reason",
    },
)


def _chat_counts(usage: str) -> dict[str, str]:
    """OpenAI's Chat Completions usage, with the names that DeepSeek, vLLM and LiteLLM add to it."""
    details = f"{usage}.prompt_tokens_details"
    return {
        "input_tokens": f"{usage}.prompt_tokens",
        "cache_read_tokens": f"{usage}.prompt_cache_hit_tokens {details}.cached_tokens "
        f"{usage}.cache_read_input_tokens timings.cache_n",
        "cache_write_tokens": f"{details}.cache_write_tokens {details}.created_cache_tokens "
        f"{details}.cache_creation_tokens {details}.cache_creation_input_tokens "
        f"{usage}.cache_creation_input_tokens",
        "cache_write_short_tokens": f"{details}.cache_creation_token_details.ephemeral_5m_input_tokens",
        LONG_WRITES: f"{details}.cache_creation_token_details.ephemeral_<ttl>_input_tokens "
        f"{details}.cache_write_tokens_details.ttl_<ttl>_tokens",
        "output_tokens": f"{usage}.completion_tokens",
    }


OPENAI_CHAT = UsageFormat(
    "openai_chat",
    marks="usage.prompt_tokens",
    thoughts_only_in_total="gemini",
    fields={
        **_chat_counts("usage"),
        "grand_total_tokens": "usage.total_tokens",
        "reasoning_tokens": "usage.completion_tokens_details.reasoning_tokens",
        "id": "id",
        "time": "created",
        "model": "request.model",
        "reported_cost_usd": "usage.cost.total_cost usage.cost",  # OpenRouter's charge
        "reported_miss_reason": "prompt_cache_diagnostics.reason",
    },
)

# A spend log's `spend` is LiteLLM's own estimate and not a charge, so it is not read.
LITELLM = UsageFormat(
    "litellm",
    marks="metadata.usage_object",
    may_omit_writes_from_input=True,
    fields={
        **{
            name: f"{paths} {_chat_counts('metadata.additional_usage_values')[name]}"  # in older rows
            for name, paths in _chat_counts("metadata.usage_object").items()
        },
        "id": "request_id id",
        "time": "startTime",
        "provider": "custom_llm_provider",
        "input_tokens": "metadata.usage_object.prompt_tokens prompt_tokens",
        "output_tokens": "metadata.usage_object.completion_tokens completion_tokens",
        "e2e_ms": "request_duration_ms",
    },
)

# The REST API spells its keys in camel case and the Python SDK in snake case.
GEMINI = UsageFormat(
    "gemini",
    marks="usageMetadata.promptTokenCount usage_metadata.prompt_token_count",
    provider="google",
    omits_zeros=True,
    revises_input=True,
    fields={
        "id": "responseId response_id",
        "time": "createTime create_time",
        "model": "modelVersion model_version request.model",
        "input_tokens": "usageMetadata.promptTokenCount usage_metadata.prompt_token_count",
        "tool_input_tokens": "usageMetadata.toolUsePromptTokenCount "
        "usage_metadata.tool_use_prompt_token_count",
        "cache_read_tokens": "usageMetadata.cachedContentTokenCount "
        "usage_metadata.cached_content_token_count",
        "output_tokens": "usageMetadata.candidatesTokenCount usage_metadata.candidates_token_count",
        "thought_tokens": "usageMetadata.thoughtsTokenCount usage_metadata.thoughts_token_count",
    },
)

GEMINI_INTERACTIONS = UsageFormat(
    "gemini_interactions",
    marks="usage.total_input_tokens",
    provider="google",
    fields={
        "id": "id",
        "time": "created",
        "model": "request.model",
        "input_tokens": "usage.total_input_tokens",
        "tool_input_tokens": "usage.total_tool_use_tokens",
        "cache_read_tokens": "usage.total_cached_tokens",
        "output_tokens": "usage.total_output_tokens",
        "thought_tokens": "usage.total_thought_tokens",
    },
)

BEDROCK_CONVERSE = UsageFormat(
    "bedrock_converse",
    marks="usage.inputTokens",
    provider="aws",
    input_may_include_cache="gpt",
    omits_zeros=True,
    fields={
        "id": "ResponseMetadata.RequestId $metadata.requestId",
        "time": "ResponseMetadata.HTTPHeaders.date",
        "model": "modelId request.modelId",
        "uncached_input_tokens": "usage.inputTokens",
        "cache_read_tokens": "usage.cacheReadInputTokens",
        "cache_write_tokens": "usage.cacheWriteInputTokens",
        "cache_write_short_tokens": "writes_by_ttl.5m",
        LONG_WRITES: "writes_by_ttl.<ttl>",
        "output_tokens": "usage.outputTokens",
        "service_tier": "serviceTier.type",
        "e2e_ms": "metrics.latencyMs",
    },
)

OTEL_SPANS = UsageFormat(
    "otel_spans",
    fields={
        "id": "span",
        "parent_id": "parent_span",
        "time": "start",
        "provider": "gen_ai.provider.name gen_ai.system",
        "model": "gen_ai.response.model gen_ai.request.model",
        "conversation": "gen_ai.conversation.id session.id",
        "input_tokens": "gen_ai.usage.input_tokens gen_ai.usage.prompt_tokens",
        "cache_read_tokens": "gen_ai.usage.cache_read.input_tokens gen_ai.usage.cache_read_input_tokens",
        "cache_write_tokens": "gen_ai.usage.cache_write.input_tokens "
        "gen_ai.usage.cache_creation.input_tokens gen_ai.usage.cache_creation_input_tokens",
        "output_tokens": "gen_ai.usage.output_tokens gen_ai.usage.completion_tokens",
    },
)

CODEX = UsageFormat(
    "codex",
    fields={
        "id": "id",
        "input_tokens": "usage.input_tokens",
        "cache_read_tokens": "usage.cached_input_tokens",
        "cache_write_tokens": "usage.cache_write_input_tokens",
        "output_tokens": "usage.output_tokens",
    },
)

# A CSV file, or flat JSON objects with the same names.
TABLE = UsageFormat(
    "table",
    fields={
        "id": "request_id",
        "time": "time_s datetime date_time time created date",
        "provider": "provider",
        "model": "model_name model_id",
        "conversation": "session",
        "input_tokens": "input_tokens prompt_tokens total_input_tokens",
        "uncached_input_tokens": "uncached_input_tokens",
        "cache_read_tokens": "cache_read_tokens cached_tokens cached_input_tokens cache_read_input_tokens "
        "prompt_cache_hit_tokens",
        "cache_write_tokens": "cache_write_tokens cache_creation_tokens cache_creation_input_tokens "
        "cache_write_input_tokens",
        "cache_write_short_tokens": "cache_write_5m_tokens ephemeral_5m_input_tokens",
        LONG_WRITES: "cache_write_<ttl>_tokens ephemeral_<ttl>_input_tokens",
        "output_tokens": "output_tokens completion_tokens",
        "inference_geo": "inference_geo",
        "reported_cost_usd": "reported_cost_usd cost_usd",
        "reported_miss_reason": "reported_miss_reason",
    },
)

# Beside Anthropic's names for the cache counts, input_tokens has Anthropic's meaning.
ANTHROPIC_TABLE = UsageFormat(
    "table",
    fields=TABLE.fields
    | {
        "input_tokens": "prompt_tokens total_input_tokens",
        "uncached_input_tokens": "uncached_input_tokens input_tokens",
    },
)

# In the order tried. LiteLLM adds Anthropic's keys to OpenAI's usage and keeps OpenAI's meaning, and
# input_tokens is Anthropic's only if OpenAI's details are not beside it.
_MARKED = (
    OPENAI_CHAT,
    OPENAI_RESPONSES,
    ANTHROPIC_MESSAGES,
    GEMINI,
    GEMINI_INTERACTIONS,
    BEDROCK_CONVERSE,
    LITELLM,
)
USAGE_FORMATS = {form.name: form for form in (*_MARKED, CLAUDE_CODE, CODEX, OTEL_SPANS, TABLE)}
USAGE_FORMATS |= {"deepseek": OPENAI_CHAT, "vllm": OPENAI_CHAT, "sglang": OPENAI_CHAT, "csv": TABLE}

# As genai-prices names them.
PROVIDER_IDS = {
    "aws.bedrock": "aws",
    "bedrock": "aws",
    "bedrock_converse": "aws",
    "azure.ai.openai": "azure",
    "gcp.gemini": "google",
    "gcp.gen_ai": "google",
    "gcp.vertex_ai": "google",
    "gemini": "google",
    "vertex_ai": "google",
}

_MARKS = [(mark.split("."), form) for form in _MARKED for mark in form.marks.split()]


def marked_format(response: dict[str, Any]) -> UsageFormat | None:
    for (outer, inner), form in _MARKS:
        if outer in response and type(response[outer]) is dict and inner in response[outer]:
            return form
    return None


def table_format(row: dict[str, Any]) -> UsageFormat:
    exclusive = "cache_read_input_tokens" in row or "cache_creation_input_tokens" in row
    return ANTHROPIC_TABLE if exclusive else TABLE
