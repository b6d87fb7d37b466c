"""What went in, and what is needed to get the same numbers again."""

import platform
from importlib.metadata import version

import pandas as pd

from prefixlab.economics.decision.assumptions import Assumptions
from prefixlab.report.blocks import Columns, Html, bullets, download, say, table
from prefixlab.report.results import RESULTS, results_json
from prefixlab.report.sections.mechanism import described
from prefixlab.report.study import Study

LIBRARIES = ("prefixlab", "numpy", "pandas", "scipy", "genai-prices", "papermill", "matplotlib", "seaborn")


def scaling(study: Study) -> Html:
    return bullets(dict.fromkeys(study.decision.notes))


def measurements(study: Study) -> Html:
    result = Html()
    for measurement in dict.fromkeys([study.measurement, study.serving_measurement]):
        versions = ", ".join(f"{name} {number}" for name, number in measurement.versions.items())
        details = (measurement.method, f"Versions: {versions}." if versions else "")
        result += say(*details, lead=f"{described(measurement)}.", evidence=measurement.evidence)
    return result


def assumptions(study: Study) -> Html:
    """Those that have a value."""
    rows = [
        (name, _shown(value), Assumptions.model_fields[name].description)
        for name, value in study.decision.assumptions
        if value not in (None, {})
    ]
    data = pd.DataFrame(rows, columns=["parameter", "value", "meaning"])
    columns = {name: name.capitalize() for name in data.columns}
    return table(data, columns, "assumptions", "Change one with --set NAME=VALUE.", "assumed")


def inputs(study: Study) -> Html:
    rows = [(role.replace("_", " "), origin.name, origin.sha256) for role, origin in study.origins.items()]
    data = pd.DataFrame(rows, columns=["input", "name", "sha256"])
    columns: Columns = {
        "input": "Input",
        "name": "Name",
        "sha256": ("SHA-256 begins", lambda digest: digest[:16]),
    }
    versions = ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    results = download(RESULTS, results_json(study), RESULTS, lead_in="Every result, for programs: ")
    return (
        table(data, columns, "inputs", "The files that this run started from.")
        + say(f"Written with Python {platform.python_version()} on {platform.system()}: {versions}.")
        + results
    )


def _shown(value: object) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key}: {_shown(item)}" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(value)
    return f"{value:,g}" if isinstance(value, float) else str(value)
