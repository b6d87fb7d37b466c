"""Parameters as people type them: any letter case, "20,000", "20k", "4,39", "$4.39" or "95%".

YAML is read as text, and each value is then understood by the type of its field. Left to itself, YAML
would take the 20.000 tokens of a German writer for twenty.
"""

import re
from collections.abc import Iterable, Mapping
from datetime import date
from decimal import Decimal
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import yaml
from pydantic import BaseModel

from prefixlab.base.errors import InputError, suggest

NULLS = ("", "~", "null", "none")

_NUMBER = re.compile(r"\$?\s*(?P<digits>[-+]?[\d.,][\d.,_'’\s]*?)\s*(?P<scale>[km%]?)", re.IGNORECASE)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?P<group>[.,])\d{3}((?P=group)\d{3})*(?P<fraction>[.,]\d+)?")
_SCALES: dict[str, int | Decimal] = {"": 1, "k": 1000, "m": 1_000_000, "%": Decimal("0.01")}


class _TextLoader(yaml.BaseLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"{key.value!r} is given twice", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_yaml(content: bytes | str, source: object) -> Any:
    """Lists and mappings of strings."""
    try:
        return yaml.load(content, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        remedy = "Write `name: value`, indent with spaces, and quote text that holds a colon."
        raise InputError(f"{source}{line}: {error.problem}. {remedy}") from None
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{source} is not a parameter file. Save it as YAML text in UTF-8.") from None


def spelled(key: object) -> str:
    return re.sub(r"[\s-]+", "_", str(key).strip().lower())


def understood(value: Any, annotation: Any, where: str) -> Any:
    """`value` in the form that pydantic expects for `annotation`. Whatever does not fit is left for it."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Annotated, Union, UnionType):
        if NoneType in arguments and isinstance(value, str) and spelled(value) in NULLS:
            return None
        return understood(value, arguments[0], where)
    if isinstance(value, Mapping):
        if origin is dict:
            return {key: understood(item, arguments[1], f"{where}.{key}") for key, item in value.items()}
        if origin is None and issubclass(annotation, BaseModel):
            return _fields(value, annotation, where)
    if origin in (list, tuple) and value is not None and not isinstance(value, Mapping):
        items = value if isinstance(value, list | tuple) else [value]
        return [understood(item, arguments[0], where) for item in items]
    if not isinstance(value, str):
        return value
    if origin is Literal:
        return next((choice for choice in arguments if spelled(choice) == spelled(value)), value)
    if annotation in (int, float):
        return _number(value.strip(), annotation is int, where)
    if annotation is date and not re.fullmatch(r"\d{4}-\d\d-\d\d", value):
        raise InputError(f"{where}: write the date {value!r} as year-month-day, such as 2027-01-31.")
    return value


def unknown_parameter(name: str, key: str, choices: Iterable[str]) -> InputError:
    return InputError(f"Unknown parameter {name!r}. {suggest(key, choices)}")


def _fields(given: Mapping[Any, Any], model: type[BaseModel], where: str) -> dict[str, Any]:
    fields = {}
    for typed, value in given.items():
        key = spelled(typed)
        name = f"{where}.{key}".lstrip(".")
        if key not in model.model_fields:
            raise unknown_parameter(name, key, model.model_fields)
        fields[key] = understood(value, model.model_fields[key].annotation, name)
    return fields


def _number(text: str, whole: bool, where: str) -> str:
    if not (match := _NUMBER.fullmatch(text)):
        return text
    digits = re.sub(r"[_'’\s]", "", match["digits"])
    if grouped := _GROUPED.fullmatch(digits):
        joined = digits.replace(grouped["group"], "")
        one_separator = digits.count(",") + digits.count(".") == 1
        if not one_separator or (whole and not match["scale"]) or digits.endswith(",000"):
            digits = joined
        elif grouped["group"] == "," or digits.endswith(".000"):
            fraction = float(digits.replace(",", "."))
            raise InputError(f"{where}: {text!r} could mean {fraction:g} or {joined}. Write one of those.")
    try:
        return f"{Decimal(digits.replace(',', '.')) * _SCALES[match['scale'].lower()]:f}"
    except ArithmeticError:
        return text
