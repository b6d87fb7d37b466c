"""A report's parameters: `schema` declares them, and `loading` reads them from YAML and `--set`."""

from prefixlab.report.params.loading import PARAMETER_NAMES, load_params, parse_settings, scenarios
from prefixlab.report.params.schema import Params

__all__ = ["PARAMETER_NAMES", "Params", "load_params", "parse_settings", "scenarios"]
