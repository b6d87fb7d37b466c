"""From a log to a month: how many requests, tokens and tasks it has, and at what rate they arrive."""

from dataclasses import dataclass

import pandas as pd

from prefixlab.base.errors import InputError
from prefixlab.economics.decision.assumptions import Assumptions
from prefixlab.economics.serving.steady_load import HOUR_S, active_times_s

NO_CLASS = "unclassified"


@dataclass(frozen=True)
class Scaling:
    users: float
    logged_users: float
    working_hours_per_month: float
    logged_hours: float
    factor: float  # a month is this many times the log
    load: float  # the rate in working hours is this many times the log's
    requests_per_month: float
    tasks_per_month: float
    tokens_per_month: float  # input and output


def in_working_time(requests: pd.DataFrame, assumptions: Assumptions) -> tuple[pd.DataFrame, float]:
    """The requests without breaks, each with its `tokens` and its share of `tasks`; and their seconds."""
    times_s, duration_s = active_times_s(requests["time_s"].to_numpy())
    if not duration_s and assumptions.logged_hours is None:
        raise InputError("All requests have the same time, so their rate is unknown. Set logged_hours.")

    task = requests["task"].fillna(requests["conversation"])
    if assumptions.requests_per_task:
        tasks = pd.Series(1 / assumptions.requests_per_task, index=requests.index)
    else:
        if requests["task"].isna().all():  # a sub-agent works on its parent's task
            task = requests["parent_conversation"].fillna(task)
        tasks = 1 / task.map(task.value_counts()).astype(float).fillna(1)
    table = requests.assign(
        time_s=times_s,
        tokens=(requests["input_tokens"] + requests["output_tokens"]).astype(float),
        tasks=tasks,
        task_class=requests["task_class"].fillna(NO_CLASS),
    )
    return table, duration_s or HOUR_S * (assumptions.logged_hours or 0)


def scale_to_month(requests: pd.DataFrame, duration_s: float, assumptions: Assumptions) -> Scaling:
    users, active_hours = assumptions.users or assumptions.logged_users, duration_s / HOUR_S
    logged_hours = assumptions.logged_hours or active_hours
    crowd = users / assumptions.logged_users
    factor = crowd * assumptions.working_hours_per_month / logged_hours
    # Among many users, quiet hours average out. A single log's own busy time must be served all the same.
    load = max(crowd * active_hours / logged_hours, min(crowd, 1))
    return Scaling(
        users=users,
        logged_users=assumptions.logged_users,
        working_hours_per_month=assumptions.working_hours_per_month,
        logged_hours=logged_hours,
        factor=factor,
        load=load,
        requests_per_month=factor * len(requests),
        tasks_per_month=factor * float(requests["tasks"].sum()),
        tokens_per_month=factor * float(requests["tokens"].sum()),
    )
