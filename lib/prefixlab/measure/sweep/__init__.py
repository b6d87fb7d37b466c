"""The timing sweep, whose result is a Measurement."""

from prefixlab.measure.sweep.run import measure

__all__ = ["measure"]
