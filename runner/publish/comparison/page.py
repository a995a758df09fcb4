"""`comparison.html`: one file with no script and nothing to fetch."""

from jinja2 import Environment, FileSystemLoader
from markupsafe import Markup

from runner.analysis.comparison import Comparison
from runner.publish.comparison.plots import plots
from runner.publish.comparison.sections import View
from runner.publish.page import TEMPLATES, _with_code
from runner.publish.page.parts import MOST_ROWS, Section, clip
from runner.record.result import Result


def as_page(comparison: Comparison, view: View) -> str:
    """It is a run's page, with the verdict where the status would be."""
    environment = Environment(
        loader=FileSystemLoader(TEMPLATES), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"clip": clip, "with_code": _with_code}
    header = vars(Result(name=view.title, findings=view.findings)) | {"status": view.verdict}
    links = [{"template": "comparison_link.html", "link": view.link}] if view.link else []
    first, last = (view.overview, view.pairs) if view.overview else (view.pairs, [])
    drawn = plots(comparison)
    sections = drawn + first if len(comparison.sides) > MOST_ROWS else first + drawn
    sections += [Section("MLflow", links)] if links else []
    styles = (TEMPLATES / name for name in ("page.css", "comparison.css"))
    return environment.get_template("page.html").render(
        result=header,
        tables={},
        device=view.conclusion,
        figures=[],
        sections=sections + last,
        style=Markup("".join(style.read_text(encoding="utf-8") for style in styles)),
    )
