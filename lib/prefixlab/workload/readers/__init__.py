"""Logs, traces, prompts and tables, read into a Workload. `read_workload` is the one entry."""

from itertools import chain

from prefixlab.base.errors import InputError
from prefixlab.records.workload import Workload
from prefixlab.workload.files.log_records import Paths, as_paths
from prefixlab.workload.prompts.tree import workload_from_prompt_records
from prefixlab.workload.readers.block_traces import TRACE_READERS
from prefixlab.workload.readers.recognition import choose_files, format_named, kind_of, records_of
from prefixlab.workload.readers.usage.producers import USAGE_FORMATS
from prefixlab.workload.readers.usage.table import read_usage


def read_workload(paths: Paths, format: str | None = None) -> Workload:
    """Read usage logs, traces or request bodies into one Workload, with a row for each request.

    `paths` are files and folders, plain or gzipped. The format is recognised unless `format` names it.
    A folder's files that hold no requests are skipped, and named in the Workload's `notes`.

    >>> pl.read_workload("usage.csv").requests["input_tokens"].tolist()
    [12000, 12650]
    """
    given = as_paths(paths)
    forced = None if format is None else format_named(format)
    notes: list[str] = []
    files = choose_files(given, forced, notes)
    kind = kind_of(next(iter(files.values())))
    if kind == "workload":
        first, *others = files
        if others:
            raise InputError(f"{first} and {others[0]} are both saved Workloads. Give one of them.")
        return Workload.load(first)

    records = chain.from_iterable(records_of(path, notes) for path in files)
    name = given[0].absolute().name + (f" and {len(given) - 1} more" if given[1:] else "")
    if kind == "usage":
        workload = read_usage(records, USAGE_FORMATS[forced] if forced else None)
    elif kind == "prompts":
        workload = workload_from_prompt_records(records, name=name, format=forced)
    else:
        workload = TRACE_READERS[kind](records)
    workload.name = name
    workload.notes[:0] = notes
    if len(workload) == 0:
        raise InputError(
            " ".join([f"{name} holds no requests.", *workload.notes, "Check the path and format."])
        )
    return workload
