"""One self-contained HTML page on a model's quality."""

from wellposed.cli.report.page import write_report

__all__ = ["write_report"]
