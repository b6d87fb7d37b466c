"""Usage logs as a Workload: one row for each billed response, with counts that mean one thing."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import pandas as pd

from prefixlab.records.workload import REQUEST_COLUMNS, Workload, request_columns, write_columns
from prefixlab.workload.files.columns import Columns, refuse, row_error, shown
from prefixlab.workload.files.log_records import LogRecord
from prefixlab.workload.files.times import day_comes_first, is_wall_clock, to_seconds
from prefixlab.workload.readers.usage import producers
from prefixlab.workload.readers.usage.finder import ResponseFinder
from prefixlab.workload.readers.usage.producers import UsageFormat

_COUNTS = ["input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"]
_ORIGIN = ["time_s", "conversation", "parent_conversation"]
_ORDINARY = ("", "standard", "default", "auto", "global", "not_available")


def usage_format(record: LogRecord) -> str | None:
    return next((form.name for form, _, _ in ResponseFinder().find([record])), None)


def read_usage(records: Iterable[LogRecord], forced: UsageFormat | None = None) -> Workload:
    """The Workload in usage records, of any mixture of formats unless `forced` names one."""
    finder = ResponseFinder()
    collected: dict[UsageFormat, Columns] = {}
    for form, record, response in finder.find(records):
        if forced is not None and form.name != forced.name:
            form = _overridden(form, forced, record)
        if form not in collected:
            collected[form] = Columns(form.all_fields())
        collected[form].add(record, response)

    remarks = finder.remarks
    tables = [_requests(form, columns.table(), remarks) for form, columns in collected.items()]
    table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=["id", *REQUEST_COLUMNS])
    if len(tables) > 1:
        table = table.sort_values(["path", "line", "item"])
    if finder.ids_without_usage:
        lost = finder.ids_without_usage.difference(table["id"].dropna())
        remarks["Responses left out because they report no usage, as when a stream is cut off"] = len(lost)
    if (wall_clock := is_wall_clock(table["time_s"])) and not is_wall_clock(table["time_s"].min()):
        message = "this time is not a date, but others are. Use dates throughout, or seconds throughout."
        refuse(table, table["time_s"] == table["time_s"].min(), message)
    if table["time_s"].notna().any():
        remarks["Requests without a time, placed last"] = int(table["time_s"].isna().sum())
    return Workload(
        table.filter(items=list(request_columns(table))),
        format="+".join(sorted({form.name for form in collected})),
        wall_clock=wall_clock,
        notes=[f"{remark}: {count:,}." for remark, count in remarks.items() if count],
    )


def _overridden(found: UsageFormat, forced: UsageFormat, record: LogRecord) -> UsageFormat:
    """`forced`, if it could be mistaken for `found`: only two formats share usage.input_tokens."""
    if {found, forced} != {producers.ANTHROPIC_MESSAGES, producers.OPENAI_RESPONSES}:
        raise record.error(
            f"this record is in the format {found.name}, not {forced.name}. Leave out --format."
        )
    return forced


def _requests(form: UsageFormat, table: pd.DataFrame, remarks: Counter[str]) -> pd.DataFrame:
    _settle_counts(form, table, remarks)
    _settle_labels(form, table)
    billed = table[["input_tokens", "output_tokens"]].sum(axis=1, min_count=2) != 0
    remarks["Records left out because they count no tokens, as when a request fails"] += int((~billed).sum())
    table = _without_repeats(form, table[billed])
    if "parent_id" in table:
        # Two layers of instrumentation each give one call a span, one inside the other.
        table = table[~table["id"].isin(table["parent_id"].dropna())]
    return _with_side_calls_apart(table) if "side_call" in table else table


def _settle_counts(form: UsageFormat, table: pd.DataFrame, remarks: Counter[str]) -> None:
    """Make `input_tokens` the whole prompt and `output_tokens` all output, and refuse the impossible."""

    def column(name: str) -> pd.Series:
        return table[name] if name in table else pd.Series(np.nan, index=table.index)

    def model_has(pattern: str) -> pd.Series:
        return column("model").astype("string").str.contains(pattern, na=False)

    for name in _COUNTS:
        table[name] = column(name)
        if form.omits_zeros and name in form.fields and name != "input_tokens":
            table[name] = table[name].fillna(0)
    long_writes = table[list(write_columns(table).values())].sum(axis=1, min_count=1).astype(float)
    all_lifetimes = long_writes.add(column("cache_write_short_tokens"), fill_value=0)
    table["cache_write_tokens"] = table["cache_write_tokens"].fillna(all_lifetimes)
    refuse(
        table,
        long_writes > table["cache_write_tokens"],
        "more tokens are written for a long lifetime than the {cache_write_tokens:,.0f} written in all. "
        "Correct the counts.",
    )

    reads, writes = table["cache_read_tokens"].fillna(0), table["cache_write_tokens"].fillna(0)
    table["cached"] = reads + writes
    from_parts = column("uncached_input_tokens") + table["cached"]
    refuse(
        table,
        (table["input_tokens"] - from_parts).abs() > 0,
        "the input of {input_tokens:,.0f} tokens is not the sum of its uncached, read and written parts. "
        "Correct the counts.",
    )
    whole = table["input_tokens"].fillna(from_parts)
    if form.may_omit_writes_from_input:
        omitted = (reads <= whole) & (whole < table["cached"])
        remarks["LiteLLM rows whose input left out the cache writes, now added"] += int(omitted.sum())
        whole += writes.where(omitted, 0)
    table["input_tokens"] = whole
    refuse(
        table,
        table["cached"] > whole,
        "{cached:,.0f} tokens are read or written, but the whole input is only {input_tokens:,.0f}. Correct "
        "the counts. In a table, an input that excludes the cache goes under uncached_input_tokens.",
    )
    table["input_tokens"] += column("tool_input_tokens").fillna(0)
    table["output_tokens"] += column("thought_tokens").fillna(0)

    if form.thoughts_only_in_total and "grand_total_tokens" in table:
        # Gemini's OpenAI-compatible endpoint, and some gateways, count thoughts only in the total.
        surplus = table["grand_total_tokens"] - table["input_tokens"] - table["output_tokens"]
        if (surplus > 0).any():
            explained = (surplus == column("reasoning_tokens")) | model_has(form.thoughts_only_in_total)
            are_thoughts = (surplus > 0) & explained
            remarks["Responses whose output left out their reasoning, now added"] += int(are_thoughts.sum())
            table["output_tokens"] += surplus.where(are_thoughts, 0)

    if form.input_may_include_cache:
        doubtful = (table["cached"] > 0) & (table["uncached_input_tokens"] >= table["cached"])
        doubtful &= model_has(form.input_may_include_cache)
        remark = (
            "GPT requests on Bedrock whose input may already include the cache, and so be counted too high"
        )
        remarks[remark] += int(doubtful.sum())


def _settle_labels(form: UsageFormat, table: pd.DataFrame) -> None:
    table["time_s"] = _seconds(table) if "time" in table else np.nan
    for name in ("id", "conversation", "parent_conversation"):
        if name not in table:
            table[name] = None
    if form.provider:
        table["provider"] = form.provider
    elif "provider" in table:
        providers = table["provider"].astype("string").str.lower()
        table["provider"] = providers.replace(producers.PROVIDER_IDS)
    for name in ("service_tier", "speed", "inference_geo"):
        if name in table:
            table[name] = table[name].mask(table[name].isin(_ORDINARY), None)
    if "speed" in table:
        table["service_tier"] = table["speed"].where(table["speed"].notna(), table.get("service_tier"))


def _seconds(table: pd.DataFrame) -> list[float]:
    values = table.pop("time").tolist()
    day_first = day_comes_first(values)
    seconds = []
    for value in values:
        try:
            seconds.append(np.nan if value is None else to_seconds(value, day_first))
        except ValueError as error:
            raise row_error(table.iloc[len(seconds)], f"{shown(value)} {error}") from None
    return seconds


def _without_repeats(form: UsageFormat, table: pd.DataFrame) -> pd.DataFrame:
    """One row for each response: the counts of its fullest line, at the time and place of its first."""
    table = table.reset_index(drop=True)
    if not table["id"].dropna().duplicated().any():
        return table
    ancestry = _ancestry(table)
    if form is producers.CODEX:
        # Its ids are running totals, which identify a response only among a session and its forks.
        scope = table["conversation"].map({name: line[-1] for name, line in ancestry.items()})
        scope = scope.where(table["conversation"].notna(), table["path"].astype(str))
    else:
        # Some servers draw their ids from a few hundred, so an equal id is not proof enough.
        scope = pd.Series(0, index=table.index) if form.revises_input else table["input_tokens"]
    response = table.groupby([table["id"], scope], dropna=False, sort=False).ngroup().to_numpy()
    response = np.where(table["id"].isna(), len(table) + table.index, response)

    generation = table["conversation"].map({name: len(line) for name, line in ancestry.items()}).astype(float)
    fullness = table["input_tokens"].fillna(0) + table["output_tokens"].fillna(0)
    starts = np.flatnonzero(np.diff(np.sort(response), prepend=-1))
    first = np.lexsort((generation, table["time_s"], response))[starts]
    fullest = np.lexsort((-table.index, -fullness, response))[starts]
    in_file_order = np.argsort(first)
    kept = table.iloc[fullest[in_file_order]].reset_index(drop=True)
    kept[_ORIGIN] = table[_ORIGIN].iloc[first[in_file_order]].reset_index(drop=True)
    return kept


def _ancestry(table: pd.DataFrame) -> dict[str, list[str]]:
    """Each conversation, then its parent, and so on up to the first."""
    pairs = table[["conversation", "parent_conversation"]].dropna().drop_duplicates()
    parent_of = dict(pairs.itertuples(index=False, name=None))
    ancestry = {}
    for name in table["conversation"].dropna().unique():
        line = [name]
        while line[-1] in parent_of and len(line) < 100:  # a damaged log may hold a cycle
            line.append(parent_of[line[-1]])
        ancestry[name] = line
    return ancestry


def _with_side_calls_apart(table: pd.DataFrame) -> pd.DataFrame:
    """A side call has its own prompt, so it must not pass for the next turn of its conversation."""
    aside = table["side_call"].notna()
    conversation = table["conversation"].astype("string")
    return table.assign(
        conversation=conversation.mask(aside, conversation + "/" + table["side_call"].astype("string")),
        parent_conversation=table["parent_conversation"].astype("string").mask(aside, conversation),
        side_call=aside.astype("boolean").where(aside),
    )
