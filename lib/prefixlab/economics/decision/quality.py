"""How many of the traffic's tasks succeed on each model."""

import math
from collections.abc import Sequence

import pandas as pd

from prefixlab.base.errors import InputError, suggest
from prefixlab.economics.bills import price_names
from prefixlab.economics.decision.assumptions import AS_LOGGED, FRONTIER, SELF_HOSTED, Assumptions
from prefixlab.economics.decision.ledger import SuccessOrigin


class Quality:
    """Success rates: assumed for a class, else assumed overall, else measured in the log, else unknown."""

    def __init__(
        self, requests: pd.DataFrame, assumptions: Assumptions, apis: Sequence[str], own_model: str
    ) -> None:
        self._assumptions = assumptions
        classes = sorted(requests["task_class"].unique())
        for task_class in [*assumptions.class_success_rates, *(assumptions.hybrid_local_classes or [])]:
            if task_class not in classes:
                raise InputError(
                    f"The traffic has no task class {task_class!r}. {suggest(task_class, classes)}"
                )
        models = {SELF_HOSTED, FRONTIER, *apis}
        for rates in [assumptions.success_rates, *assumptions.class_success_rates.values()]:
            for model in rates:
                if model not in models:
                    raise InputError(
                        f"A success rate names {model!r}, which is no option. {suggest(model, models)}"
                    )

        judged = requests.dropna(subset="success")
        by_model = {AS_LOGGED: judged, SELF_HOSTED: judged[judged["model"].isin([own_model])]}
        for api in set(apis) - {AS_LOGGED}:
            by_model[api] = judged[judged["model"].isin([api]) | price_names(judged).isin([api])]
        self._measured = {model: _success_by_class(rows) for model, rows in by_model.items()}

    def rate(self, model: str, task_class: str) -> tuple[float, SuccessOrigin]:
        """The rate, NaN if unknown, and where it comes from."""
        given = [self._assumptions.class_success_rates.get(task_class, {}), self._assumptions.success_rates]
        for rates in given:
            if model in rates:
                return rates[model], "assumed"
        if task_class in self._measured[model]:
            return self._measured[model][task_class], "measured"
        for rates in given:
            if model != SELF_HOSTED and FRONTIER in rates:
                return rates[FRONTIER], "assumed"
        return math.nan, "unknown"

    def failures(self, model: str, requests: pd.DataFrame) -> tuple[float, set[SuccessOrigin]]:
        """How many of the tasks in `requests` fail on `model`, and where the rates come from."""
        failed, origins = 0.0, set()
        for task_class, tasks in requests.groupby("task_class")["tasks"].sum().items():
            rate, origin = self.rate(model, str(task_class))
            failed += tasks * (1 - rate)
            origins.add(origin)
        return failed, origins


def _success_by_class(judged: pd.DataFrame) -> dict[str, float]:
    """A task's outcome is that of its last judged request, so that a retry that works is a success."""
    task = judged["task"].fillna(judged["conversation"])
    outcomes = judged[task.isna() | ~task.duplicated(keep="last")]
    return {str(name): float(rows["success"].mean()) for name, rows in outcomes.groupby("task_class")}
