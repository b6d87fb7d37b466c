"""Why requests miss the cache, and what each miss costs."""

from prefixlab.economics.misses.diagnosis import Diagnosis
from prefixlab.economics.misses.run import diagnose

__all__ = ["Diagnosis", "diagnose"]
