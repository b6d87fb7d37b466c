"""Prompt modules: approximate reuse beyond prefixes. Start reading at `schema`."""

from prefixlab.engine.modules.layout import Slot, Span
from prefixlab.engine.modules.schema import ModuleReply, Schema

__all__ = ["ModuleReply", "Schema", "Slot", "Span"]
