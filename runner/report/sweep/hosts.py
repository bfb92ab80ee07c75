"""Compares hosts on one workload, and says which is cheapest."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from runner.analysis.figures import CellFigures, HostFigures, Recommendation, SkippedCell
from runner.analysis.statistics import ratio_of_means
from runner.model.configs import config_label
from runner.report.document import Answer, Chart, Series, Table
from runner.report.sweep.curves import spans_widely
from runner.report.wording import (
    dollars,
    not_ranked_lines,
    sandbox_caveats,
    sandboxes,
    workload_label,
)


@dataclass(frozen=True)
class Outcome:
    """Holds the results of one workload on one host."""

    host: HostFigures
    cells: Sequence[CellFigures]
    flat: Recommendation
    cheapest: Recommendation
    skipped: Sequence[SkippedCell]

    @property
    def chosen(self) -> list[CellFigures]:
        placement = self.flat.config, self.flat.smt
        series = (cell for cell in self.cells if (cell.config, cell.smt) == placement)
        return sorted(series, key=lambda cell: cell.density)

    @property
    def fitting(self) -> CellFigures:
        """The densest cell with a flat tail. Use it only if there is one."""
        return next(cell for cell in self.chosen if cell.density == self.flat.density)

    def may_undercut(self, usd_per_million: float) -> bool:
        """Returns whether a density that was not shown to be past the wall could cost less."""
        undecided = (cell for cell in self.chosen if cell.density in self.flat.undecided)
        return self.flat.wall_density is None or any(
            cell.usd_per_million and cell.usd_per_million < usd_per_million for cell in undecided
        )


def hosts_answer(outcomes: Sequence[Outcome], not_ranked: Mapping[str, str]) -> Answer:
    fitting = [each for each in outcomes if each.flat.density]
    priced = [each for each in fitting if each.flat.usd_per_million is not None]
    sentences = []
    if priced:
        best = min(priced, key=lambda each: each.flat.usd_per_million or 0)
        least = best.flat.usd_per_million or 0
        rivals = ", ".join(e.host.name for e in priced if e is not best and e.may_undercut(least))
        headline = (
            f"{best.host.name} is cheapest with a flat tail{' so far' * bool(rivals)}: "
            f"{dollars(least)} per million samples, at {sandboxes(best.flat.density or 0)} a host."
        )
        if rivals:
            sentences.append(f"The wall is not settled on {rivals}, which may yet cost less.")
        if left_out := ", ".join(each.host.name for each in outcomes if each not in priced):
            sentences.append(
                f"These have no price or no flat tail, and are not ranked: {left_out}."
            )
        sentences += _doubts(best, priced)
    elif fitting:
        most = max(each.flat.density or 0 for each in fitting)
        names = ", ".join(each.host.name for each in fitting if each.flat.density == most)
        headline = f"The most sandboxes with a flat tail is {most}, on {names}."
    else:
        headline = "No host has a flat tail at any density measured."
    if fitting:
        sentences.append("This ranks best estimates; `compare` tests a difference between hosts.")
    sentences += not_ranked_lines(not_ranked)
    headings = "host", "placement", "flat tail\nup to", "wall\nby", "$ per\nhour"
    table = Table(
        (*headings, "$ per million,\nflat tail", "$ per million,\ncheapest"),
        [_host_row(each) for each in outcomes],
        left=(0, 1),
    )
    subject = f"{workload_label(outcomes[0].flat)} on {len(outcomes)} hosts"
    return Answer(subject + sandbox_caveats(outcomes[0].host), headline, sentences, blocks=[table])


def _doubts(best: Outcome, priced: Sequence[Outcome]) -> Iterator[str]:
    """Warns of what the cost of a sample leaves out: noise, and GPUs that wait for a slow host."""
    own = best.fitting
    rivals = [each for each in priced if each is not best]
    close = [
        each.host.name
        for each in rivals
        if (each.fitting.throughput_high or math.inf) / (each.host.usd_per_hour or 1)
        >= (own.throughput_low or 0) / (best.host.usd_per_hour or 1)
    ]
    if close:
        yield f"There is no clear winner: the cost on {', '.join(close)} is not measurably higher."
    alike = (each.fitting for each in rivals if each.fitting.group == own.group)
    fastest = min(alike, key=lambda cell: cell.slowest_of_group_ms or 0, default=own)
    slower = ratio_of_means(own.slowest_by_repeat_ms, fastest.slowest_by_repeat_ms)
    if (slower.low or slower.value or 0) > 1:
        yield (
            f"But its slowest of {own.group} takes {slower.value:.2f}x as long as on "
            f"{fastest.host}, while GPUs wait. `report --rollouts N --gpu-usd-per-hour USD` "
            "counts that in."
        )


def _host_row(outcome: Outcome) -> Sequence[str]:
    host, flat, cheapest = outcome.host, outcome.flat, outcome.cheapest
    return (
        host.name,
        config_label(flat.config, flat.smt),
        f"{flat.density}{'+' * flat.is_floor}" if flat.density else "none",
        str(flat.wall_density or "not met"),
        dollars(host.usd_per_hour),
        dollars(flat.usd_per_million),
        dollars(cheapest.usd_per_million),
    )


def hosts_chart(outcomes: Sequence[Outcome]) -> Chart:
    groups = {cell.group for each in outcomes for cell in each.chosen}
    series = [
        Series(
            f"{each.host.name}, {config_label(each.flat.config, each.flat.smt)}",
            [cell.density for cell in each.chosen],
            [cell.slowest_of_group_ms for cell in each.chosen],
            low=[min(cell.slowest_by_repeat_ms) for cell in each.chosen],
            high=[max(cell.slowest_by_repeat_ms) for cell in each.chosen],
        )
        for each in outcomes
    ]
    unlike = " Group sizes differ: give --group to compare like with like." * (len(groups) > 1)
    return Chart(
        f"What a step waits for: {workload_label(outcomes[0].flat)}",
        "sandboxes on the host",
        f"slowest of {' or '.join(map(str, sorted(groups)))}, ms",
        series,
        log_y=spans_widely([y for each in series for y in each.y]),
        caption=f"Bars run from the fastest repeat to the slowest.{unlike}",
    )
