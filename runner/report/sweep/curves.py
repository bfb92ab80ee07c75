"""Charts a figure against density, with the wall marked."""

import tomllib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from runner.analysis.figures import CellFigures, Recommendation
from runner.analysis.recommend import brackets
from runner.model.configs import config_label
from runner.model.paths import asset_text
from runner.report.document import Chart, Mark, Series

Figure = Callable[[CellFigures], float | None]

_SPAN_FOR_A_LOG_AXIS = 12


class Curves:
    """Makes the charts of one workload on one host."""

    def __init__(self, cells: Sequence[CellFigures], choice: Recommendation) -> None:
        self._cells = cells
        self._choice = choice
        self._per_vcpu = all(cell.ratio for cell in cells)
        self._series = {
            config_label(found.cells[0].config, found.cells[0].smt): found.cells
            for found in brackets(cells)
        }
        self.chosen_label = config_label(choice.config, choice.smt)
        self.chosen = self._series[self.chosen_label]

    def inflation(self, limit: float) -> Chart:
        series = [
            replace(
                self._line(label, cells, lambda cell: cell.inflation.value),
                low=[cell.inflation.low for cell in cells],
                high=[cell.inflation.high for cell in cells],
            )
            for label, cells in self._series.items()
        ]
        group = max(cell.group for cell in self._cells)
        chart = self._chart(
            f"How much longer a step waits for its slowest of {group}",
            "inflation (1 = uncrowded)",
            series,
            f"Bars are 95% intervals. The tail is flat where the whole bar is under {limit:g}.",
        )
        marks = [*chart.marks, Mark("y", limit, f"limit {limit:g}")]
        return replace(chart, marks=marks, y_includes=(1, limit * 1.1))

    def latency(self) -> Chart:
        series = []
        for label, cells in self._series.items():
            of = f", {label}" if len(self._series) > 1 else ""
            series += [
                self._line(f"p99{of}", cells, lambda cell: cell.p99_ms, colour_of=label),
                self._line(f"p50{of}", cells, lambda c: c.p50_ms, colour_of=label, dashed=True),
            ]
        caption = "A missing point had too few samples, or landed on a failure."
        gaps = any(None in each.y for each in series)
        title = "The typical sample (p50) and the tail (p99)"
        return self._chart(title, "milliseconds", series, caption if gaps else "")

    def amplification(self) -> Chart:
        series = [
            self._line(f"group of {size}", self.chosen, _amplification_of(size))
            for size in self.chosen[0].amplification
        ]
        chart = self._chart(
            "Larger groups meet more of the tail",
            "slowest of the group / p50",
            series,
            "AWS calls this ratio amplification.",
        )
        return replace(chart, tabulated=True, y_includes=(1, 1.5))

    def beside_published(self) -> Chart | None:
        if not self._per_vcpu:
            return None
        theirs = tomllib.loads(asset_text("report/aws-curve.toml"))
        published = Series(
            "published by AWS, not measured here",
            [count / theirs["cores"] for count in theirs["sandboxes"]],
            [p99 / p50 for p99, p50 in zip(theirs["p99_ms"], theirs["p50_ms"], strict=True)],
            dashed=True,
            published=True,
        )
        ours = self._line("this run", self.chosen, _own_tail)
        caption = (
            "This run is timed inside its sandboxes here, as AWS's was. Theirs is of "
            f"{theirs['conditions']}. Source: {theirs['credit']}."
        )
        chart = self._chart("Beside AWS's published curve", "p99 / p50", [ours, published], caption)
        return replace(chart, tabulated=True, y_includes=(1,))

    def _x(self, cell: CellFigures) -> float:
        return cell.ratio if self._per_vcpu and cell.ratio else cell.density

    def _line(self, name: str, cells: Sequence[CellFigures], y: Figure, **look: Any) -> Series:
        return Series(name, [self._x(cell) for cell in cells], list(map(y, cells)), **look)

    def _chart(self, title: str, y_title: str, series: Sequence[Series], caption: str) -> Chart:
        return Chart(
            title,
            "sandboxes per vCPU" if self._per_vcpu else "sandboxes",
            y_title,
            series,
            log_y=spans_widely([y for each in series for y in (*each.y, *each.high)]),
            marks=self._wall(),
            caption=caption,
        )

    def _wall(self) -> list[Mark]:
        at = {cell.density: self._x(cell) for cell in self.chosen}
        flat, wall = self._choice.density, self._choice.wall_density
        if wall is None:
            return []
        of = f" ({self._choice.config})" if len(self._series) > 1 else ""
        if flat is None:
            return [Mark("x", at[wall], f"wall{of}: {wall} or under")]
        return [Mark("x", at[flat], f"wall{of}: {flat} to {wall} sandboxes", until=at[wall])]


def spans_widely(values: Sequence[float | None]) -> bool:
    known = [value for value in values if value]
    return bool(known) and max(known) > _SPAN_FOR_A_LOG_AXIS * min(known)


def _amplification_of(size: str) -> Figure:
    return lambda cell: cell.amplification[size]


def _own_tail(cell: CellFigures) -> float | None:
    return cell.own_p99_ms / cell.own_p50_ms if cell.own_p99_ms and cell.own_p50_ms else None
