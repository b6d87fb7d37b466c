"""Pydantic."""

from pydantic import BaseModel, ConfigDict


class Frozen(BaseModel):
    """Immutable, and a mistyped field is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)
