"""The seven cache trials: `plan` lists their requests, and `run` sends them."""

from prefixlab.measure.trials.run import run_trials

__all__ = ["run_trials"]
