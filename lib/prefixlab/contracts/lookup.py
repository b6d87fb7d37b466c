"""Find a model's cache rules in the bundled contracts and the user's."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from prefixlab.base.errors import InputError, suggest
from prefixlab.base.files import bundled
from prefixlab.contracts.rules import Contract

Entries = dict[str, dict[str, Any]]


def contracts_for(
    model: str, contracts_file: str | Path | None = None, *, name: str | None = None
) -> tuple[Contract, ...]:
    """The contracts that `model` is sold under, its default first; or only the one called `name`."""
    entries = _bundled_entries()
    if contracts_file is not None:
        own = _read_entries(Path(contracts_file), entries)
        entries = own | {key: entry for key, entry in entries.items() if key not in own}
    if name is not None and name not in entries:
        raise InputError(f"There is no contract {name!r}. {suggest(name, entries)}")

    matching = [key for key, entry in entries.items() if re.search(entry.get("models", "$^"), model, re.I)]
    names = [name] if name else matching or ["generic"]
    return tuple(_contract(key, entries[key], model) for key in names)


def explain_invalid(error: ValidationError, record: type[BaseModel]) -> str:
    """The first fault that pydantic found, as a sentence with a suggestion."""
    fault = error.errors()[0]
    field = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden" and len(fault["loc"]) == 1:
        return f"there is no field {field!r}. {suggest(field, record.model_fields)}"
    if fault["type"].startswith("date_"):
        return f"{field} must be a date, written like 2027-01-31."
    return f"{field}: {fault['msg']}."


def _contract(name: str, entry: dict[str, Any], model: str) -> Contract:
    fields = {key: value for key, value in entry.items() if key not in ("models", "by_model")}
    for pattern, changes in entry.get("by_model", {}).items():
        if re.search(pattern, model, re.I):
            fields |= changes
    return Contract.model_validate(fields | {"name": name})


@cache
def _bundled_entries() -> Entries:
    return yaml.safe_load(bundled("params/contracts.yaml").read_bytes())


def _read_entries(path: Path, inherited: Entries) -> Entries:
    """A user's file, checked whole, so that a fault is reported whichever model is asked for."""
    try:
        document = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"Cannot read the contracts in {path}: {error}") from error
    if not isinstance(document, dict) or not all(isinstance(entry, dict) for entry in document.values()):
        raise InputError(f"{path} must map each contract's name to its rules, as params/contracts.yaml does.")

    entries: Entries = {}
    for name, entry in document.items():
        try:
            entries[name] = _inherit(entry, inherited | entries)
            _check(name, entries[name])
        except ValidationError as error:
            raise InputError(f"{path}, contract {name!r}: {explain_invalid(error, Contract)}") from error
        except (InputError, re.error, TypeError, AttributeError) as error:
            raise InputError(f"{path}, contract {name!r}: {error}") from error
    return entries


def _inherit(entry: dict[str, Any], known: Entries) -> dict[str, Any]:
    if (parent := entry.pop("like", None)) is None:
        return entry
    if parent not in known:
        raise InputError(f"there is no contract {parent!r} to be like. {suggest(str(parent), known)}")
    # What the user states must not be undone by the parent's exceptions for single models.
    by_model = {
        pattern: {key: value for key, value in changes.items() if key not in entry}
        for pattern, changes in known[parent].get("by_model", {}).items()
    }
    return known[parent] | {"by_model": by_model} | entry


def _check(name: str, entry: dict[str, Any]) -> None:
    re.compile(entry.get("models", ""))
    contract = _contract(name, entry, model="")
    for pattern, changes in {"": {}, **entry.get("by_model", {})}.items():
        re.compile(pattern)
        contract.changed(changes).assuming("worst").assuming("best")
