"""The report as one HTML file that needs no network and runs no script."""

from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from longgame.report import wording
from longgame.report.charts import charts


def render(report: Mapping[str, Any]) -> str:
    templates = Environment(
        loader=PackageLoader("longgame.report", "."), autoescape=True, undefined=StrictUndefined
    )
    return templates.get_template("page.html").render(
        report=report,
        charts=charts(report),
        estimates=list(wording.estimate_rows(report)),
        guardrails=list(wording.guardrail_rows(report)),
        departure=wording.departure_sentence(report),
    )
