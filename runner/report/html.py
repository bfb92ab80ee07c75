"""Draws a document as one HTML file that needs no network."""

import math
import re
from dataclasses import asdict
from typing import Any

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup, escape
from plotly.offline import get_plotlyjs

from runner.model.paths import asset_text
from runner.report.document import Chart, Document, Table, Text
from runner.report.wording import number

_FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]{0,24}")
_LONGEST_VERDICT = len("no measurable difference")


def as_html(document: Document) -> str:
    environment = Environment(autoescape=True, trim_blocks=True, undefined=StrictUndefined)
    blocks = [block for part in document.opening for block in part.blocks]
    blocks += [block for section in document.sections for block in section.blocks]
    has_charts = any(isinstance(block, Chart) for block in blocks)
    scripts = [get_plotlyjs(), asset_text("report/charts.js")] if has_charts else []
    return environment.from_string(asset_text("report/page.html")).render(
        document=document,
        style=Markup(asset_text("report/page.css")),
        scripts=[Markup(script) for script in scripts],
        chart_data=lambda chart: _compact(asdict(chart)),
        number=number,
        prose=_prose,
        whole_flags=_whole_flags,
        ends_in_verdicts=_ends_in_verdicts,
    )


def _prose(text: str) -> Markup:
    """Sets text between backticks as code. More than one pair may be a user's own, and stays."""
    pieces = text.split("`")
    if len(pieces) != 3:
        return _whole_flags(text)
    return Markup("{}<code>{}</code>{}").format(*map(_whole_flags, pieces))


def _whole_flags(text: str) -> Markup:
    """Escapes the text, and keeps a line from breaking at the hyphens of a flag."""
    return Markup(_FLAG.sub(r'<span class="flag">\g<0></span>', str(escape(text))))


def _ends_in_verdicts(table: Table) -> bool:
    """Returns whether the last column is one to keep in sight while the others scroll."""
    last = (row[-1] for row in table.rows)
    return all(isinstance(each, Text) and len(each.text) <= _LONGEST_VERDICT for each in last)


def _compact(value: Any) -> Any:
    """Rounds numbers to five significant digits, and makes null of those that JSON cannot hold."""
    if isinstance(value, dict):
        return {key: _compact(each) for key, each in value.items()}
    if isinstance(value, list | tuple | range):
        return [_compact(each) for each in value]
    if isinstance(value, float):
        return float(f"{value:.5g}") if math.isfinite(value) else None
    return value
