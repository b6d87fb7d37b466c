"""Everything that a report can be told, checked before anything runs."""

from collections.abc import Iterable, Mapping
from datetime import date
from pathlib import Path
from typing import Any

import yaml
from pydantic import Field, ValidationError

from prefixlab.base.errors import InputError, suggest
from prefixlab.base.files import bundled
from prefixlab.base.schema import Frozen
from prefixlab.economics.decision.assumptions import Assumptions
from prefixlab.economics.decision.gpu_prices import deployable
from prefixlab.economics.prices import RateOverride
from prefixlab.records.measurement import Measurement, bundled_measurements
from prefixlab.report.params.typed import NULLS, read_yaml, spelled, understood, unknown_parameter
from prefixlab.workload.presets import PRESETS, Traffic

MAX_FILE_BYTES = 1_000_000


class Params(Frozen):
    title: str | None = Field(default=None, max_length=200)

    workload: list[Path] | None = None  # logs, a trace or prompts
    workload_format: str | None = None
    # For a workload that lacks them, as request bodies do.
    assumed_output_tokens: int = Field(default=300, ge=0, le=10_000_000)
    assumed_requests_per_hour: float = Field(default=200, gt=0)
    traffic: Traffic | None = None  # generates the Workload, in place of a file

    measurement: Path | None = None  # a file or a bundled name; None: measure `model` on this machine
    model: str | None = None
    serving_measurement: Path | None = None  # what self-hosting is priced on

    as_of: date | None = None  # the date of the prices
    rates: dict[str, RateOverride] = Field(default={})
    contracts: Path | None = None
    prices: Path | None = None  # frozen by an earlier run

    diagnosis: Path | None = None
    trials: Path | None = None
    audit: Path | None = None

    assumptions: Assumptions = Assumptions()

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


_FILES = ("measurement", "serving_measurement", "contracts", "prices", "diagnosis", "trials", "audit")

# A name inside a section may be given alone: `users` for `assumptions.users`.
_SECTION_OF = dict.fromkeys(Assumptions.model_fields, "assumptions") | dict.fromkeys(
    Traffic.model_fields, "traffic"
)
PARAMETER_NAMES = {*Params.model_fields, *_SECTION_OF}


def scenarios() -> dict[str, Path]:
    return {path.stem: path for path in sorted(bundled("params/scenarios").glob("*.yaml"))}


def load_params(
    file: Params | str | Path | None = None, overrides: Mapping[str, Any] | None = None
) -> Params:
    """A YAML file or the name of a scenario, changed by `overrides`, whose keys may be dotted.

    Paths count from the file that holds them, and those in `overrides` from the working directory.
    """
    if isinstance(file, Params):
        given = file.model_dump(exclude_unset=True)
    else:
        given = _read(Path(file)) if file else {}
    changes = _understand(overrides or {}, Path())
    try:
        return Params.model_validate(_merged(_merged(given, _superseded(given, changes)), changes))
    except ValidationError as error:
        problems = [
            (".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, "))
            for problem in error.errors()
        ]
        raise InputError("\n".join(f"{name}: {message}" for name, message in problems)) from None


def _superseded(given: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Defaults for what described an input that `changes` replaces."""
    defaults: dict[str, Any] = {}
    new_preset = isinstance(changes.get("traffic"), dict) and "preset" in changes["traffic"]
    if changes.get("workload") or new_preset:
        defaults |= dict.fromkeys(["workload", "workload_format", "traffic", "diagnosis"])
    if changes.get("model"):
        defaults["measurement"] = None
    other = changes.get("serving_measurement") or changes.get("measurement")
    if given.get("serving_measurement") and isinstance(other, str | Path):
        measured = Measurement.load(other)
        if deployable(measured) is measured:  # another server, so perhaps another GPU and model
            of_server = ["gpu_usd_per_hour", "gpu_purchase_usd", "gpu_watts", "open_model_api"]
            defaults["assumptions"] = {name: getattr(Assumptions(), name) for name in of_server}
            defaults["serving_measurement"] = None
    return defaults


def parse_settings(settings: Iterable[str]) -> dict[str, Any]:
    """`KEY=VALUE` strings as overrides. A value in brackets or braces is a YAML list or mapping."""
    overrides = {}
    for setting in settings:
        key, equals, value = (part.strip() for part in setting.partition("="))
        if not equals:
            raise InputError(f"--set {setting} has no value. Write --set KEY=VALUE, such as --set users=40.")
        is_collection = value[:1] + value[-1:] in ("[]", "{}") and spelled(key) != "title"
        overrides[key] = read_yaml(value, f"--set {key}") if is_collection else value
    return overrides


def _read(path: Path) -> dict[str, Any]:
    if path.is_dir() and (path / "params.yaml").exists():
        path /= "params.yaml"
    if not path.is_file():
        if str(path) not in scenarios():
            raise InputError(f"No parameter file or scenario '{path}'. {suggest(path.stem, scenarios())}")
        path = scenarios()[str(path)]
    not_parameters = InputError(f"{path} is not a file of `name: value` lines. Give a log with --workload.")
    if path.stat().st_size > MAX_FILE_BYTES or {".gz", ".jsonl", ".csv"} & set(path.suffixes):
        raise not_parameters
    given = read_yaml(path.read_bytes(), path)
    if not isinstance(given, dict):
        raise not_parameters
    try:
        return _understand(given, path.parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _understand(given: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Nested as in Params, with values of the right form and paths that count from `folder`."""
    fields: dict[str, Any] = {}
    for key, value in given.items():
        *sections, name = _path_of(key)
        nested = _spelled_out(name, value, folder)
        for section in reversed(sections):
            nested = {section: nested}
        fields = _merged(fields, understood(nested, Params, ""))
    for name in _FILES:
        if isinstance(fields.get(name), str | Path) and str(fields[name]) not in bundled_measurements():
            fields[name] = folder / Path(fields[name]).expanduser()
    if isinstance(fields.get("workload"), list):
        fields["workload"] = [folder / Path(str(path)).expanduser() for path in fields["workload"]]
    return fields


def _spelled_out(name: str, value: Any, folder: Path) -> dict[str, Any]:
    """One entry in its long form: a preset's name stands for a `traffic` section."""
    if isinstance(value, dict) and name in _SECTION_OF.values():
        for key in value:
            if (section := _SECTION_OF.get(spelled(key), name)) != name:
                raise InputError(f"{key} belongs under {section}, not {name}.")
    elif isinstance(value, str):
        if not value and name in ("assumptions", "rates"):  # a heading whose lines are commented out
            return {}
        names_preset = name == "workload" and value in PRESETS and not (folder / value).exists()
        if names_preset or (name == "traffic" and spelled(value) not in NULLS):
            return {"traffic": {"preset": value}}
    return {name: value}


def _path_of(key: str) -> list[str]:
    """The names that lead to a dotted key. The name of a model may hold dots itself."""
    first, _, rest = key.partition(".")
    first = spelled(first)
    if first not in PARAMETER_NAMES:
        raise unknown_parameter(key, first, PARAMETER_NAMES)
    if first not in Params.model_fields:
        return _path_of(f"{_SECTION_OF[first]}.{key}")
    if not rest:
        return [first]
    if first == "rates":
        model, _, rate = rest.rpartition(".")
        return [first, model, rate] if spelled(rate) in RateOverride.model_fields else [first, rest]
    return [first, *rest.split(".", 2 if rest.startswith("class_") else 1)]


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_nest = value and isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if both_nest else value
    return merged
