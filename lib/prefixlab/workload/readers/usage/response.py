"""A billed response on its way from a log to a table."""

from typing import Any, NamedTuple

from prefixlab.workload.files.log_records import LogRecord
from prefixlab.workload.readers.usage.producers import UsageFormat

Object = dict[str, Any]


class Response(NamedTuple):
    format: UsageFormat
    record: LogRecord
    body: Object  # what the format's paths lead into


def as_object(value: Any) -> Object:
    return value if type(value) is dict else {}


def as_objects(value: Any) -> list[Object]:
    return [item for item in value if type(item) is dict] if type(value) is list else []
