"""Find a model's cache rules in the bundled contracts and the user's."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from prefixlab.base.errors import InputError, suggest
from prefixlab.base.schema import explaining
from prefixlab.base.yaml_files import bundled_yaml
from prefixlab.contracts.rules import Contract

Definitions = dict[str, dict[str, Any]]  # by name, as the YAML has them

_BUNDLED = "params/contracts.yaml"


def contracts_for(
    model: str, contracts_file: str | Path | None = None, *, name: str | None = None
) -> tuple[Contract, ...]:
    """The contracts that `model` is sold under, its default first; or only the one called `name`."""
    definitions = bundled_yaml(_BUNDLED)
    if contracts_file is not None:
        own = _read_definitions(Path(contracts_file), definitions)
        definitions = own | {key: definition for key, definition in definitions.items() if key not in own}
    if name is not None and name not in definitions:
        raise InputError(f"There is no contract {name!r}. {suggest(name, definitions)}")

    patterns = {key: definition.get("models", "$^") for key, definition in definitions.items()}
    matching = [key for key, pattern in patterns.items() if re.search(pattern, model, re.I)]
    names = [name] if name else matching or ["generic"]
    return tuple(_contract(key, definitions[key], model) for key in names)


@cache
def default_contract(model: str | None) -> Contract:
    """For reading a log, which happens before any contracts of the user's are known."""
    return contracts_for(model or "")[0]


@cache
def long_lifetimes() -> dict[int, Contract]:
    """Each lifetime whose writes have a rate and a count of their own, and the contract that sells it."""
    contracts = [contracts_for("", name=name)[0] for name in bundled_yaml(_BUNDLED)]
    sold = ((lifetime.write_ttl_s, contract) for contract in contracts for lifetime in contract.lifetimes)
    return {ttl_s: contract for ttl_s, contract in sold if ttl_s}


def _contract(name: str, definition: dict[str, Any], model: str) -> Contract:
    fields = {key: value for key, value in definition.items() if key not in ("models", "by_model")}
    for pattern, changes in definition.get("by_model", {}).items():
        if re.search(pattern, model, re.I):
            fields |= changes
    return Contract.model_validate(fields | {"name": name})


def _read_definitions(path: Path, inherited: Definitions) -> Definitions:
    """A user's file, checked whole, so that a fault is reported whichever model is asked for."""
    try:
        document = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"Cannot read the contracts in {path}: {error}") from error
    if not isinstance(document, dict) or not all(isinstance(rules, dict) for rules in document.values()):
        raise InputError(f"{path} must map each contract's name to its rules, as params/contracts.yaml does.")

    definitions: Definitions = {}
    for name, definition in document.items():
        where = f"{path}, contract {name!r}"
        with explaining(where):
            try:
                definitions[name] = _inherit(definition, inherited | definitions)
                _check(name, definitions[name])
            except (InputError, re.error, TypeError, AttributeError) as error:
                raise InputError(f"{where}: {error}") from error
    return definitions


def _inherit(definition: dict[str, Any], known: Definitions) -> dict[str, Any]:
    if (parent := definition.pop("like", None)) is None:
        return definition
    if parent not in known:
        raise InputError(f"there is no contract {parent!r} to be like. {suggest(str(parent), known)}")
    # What the user states must not be undone by the parent's exceptions for single models.
    by_model = {
        pattern: {key: value for key, value in changes.items() if key not in definition}
        for pattern, changes in known[parent].get("by_model", {}).items()
    }
    return known[parent] | {"by_model": by_model} | definition


def _check(name: str, definition: dict[str, Any]) -> None:
    re.compile(definition.get("models", ""))
    contract = _contract(name, definition, model="")
    for pattern, changes in {"": {}, **definition.get("by_model", {})}.items():
        re.compile(pattern)
        contract.changed(changes).assuming("worst").assuming("best")
