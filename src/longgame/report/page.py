"""The report as one HTML file that needs no network and runs no script."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from longgame.report import tables, wording
from longgame.report.charts import charts


def render(report: wording.Report) -> str:
    """`report` is a model's, from this release or an earlier one."""
    templates = Environment(
        loader=PackageLoader("longgame.report", "."), autoescape=True, undefined=StrictUndefined
    )
    templates.filters["commas"] = "{:,}".format
    templates.globals |= {"tables": tables, "wording": wording}
    return templates.get_template("page.html").render(report=report, charts=charts(report)).lstrip()
