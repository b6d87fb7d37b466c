"""Run the chapters, join them into one page, and keep it all in a run folder."""

from prefixlab.report.run.write import write_report

__all__ = ["write_report"]
