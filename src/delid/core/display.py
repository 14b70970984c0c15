"""Showing results in Jupyter."""

from importlib import import_module


class Displayed:
    """A result that a notebook shows as its report. `report/notebook.py` says which report that is."""

    def _repr_html_(self) -> str | None:
        # Reports sit above the results that they draw, so they are only looked up when a notebook asks.
        html: str | None = import_module("delid.report.notebook").html_of(self)
        return html
