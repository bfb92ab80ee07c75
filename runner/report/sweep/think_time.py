"""Describes work that has turns: how busy it is, and where its CPU time goes."""

from collections.abc import Iterator, Mapping, Sequence

from runner.analysis.figures import CellFigures, Recommendation
from runner.model.configs import config_label
from runner.model.think_time import ThinkTime
from runner.report.document import Block, Table
from runner.report.wording import fine_percent, number, percent, printable

_FULL_ENOUGH = 0.8


def think_sentences(choice: Recommendation, fitting: CellFigures) -> Iterator[str]:
    if choice.busy_density is None or not choice.density:
        if fitting.occupancy is not None and fitting.occupancy < _FULL_ENOUGH:
            yield (
                f"Runs of uneven length left the host {fitting.occupancy:.0%} full on average, as "
                "a synchronous step does. A host that is kept full may hold fewer."
            )
        return
    ceiling = choice.cpu_ceiling
    yield (
        f"That is {choice.density:,} resident, with {number(choice.busy_density)} busy on average."
        + (f" Every vCPU would be busy at about {ceiling:,} (an estimate)." if ceiling else "")
    )
    think = ThinkTime.parse(choice.params.get("think_time", 0))
    if think.is_fixed:
        yield (
            "Fixed waits start turns evenly apart, which is the best case: "
            f"--think-time exp:{think} lets them collide."
        )


def forecast_sentences(choice: Recommendation, baseline: CellFigures | None) -> Iterator[str]:
    if baseline and (forecast := baseline.forecast):
        measured = choice.wall_estimate
        beside = f", beside a measured wall near {measured:,}" if measured else ""
        yield f"The forecast from the lone times was that the CPUs hold {forecast.cpu:,}{beside}."


def share_sentences(baseline: CellFigures | None) -> Iterator[str]:
    """Says where the CPU time goes, since saving some of it moves the wall in proportion."""
    if not (shares := baseline and baseline.cpu_shares):
        return
    phases = {"turns": shares.turns, "verifiers": shares.verifiers, "start-up": shares.startup}
    yield f"What would move the wall is the CPU time: {_listed(phases)}."
    for noun, named in (("tasks", shares.tasks), ("commands", shares.commands)):
        if len(named) > 1:
            yield f"The heaviest {noun} take this much of it: {_listed(named)}."


def _listed(shares: Mapping[str, float]) -> str:
    return ", ".join(
        f"{printable(name, 60)} {percent(each)}" for name, each in shares.items() if each
    )


def think_blocks(cells: Sequence[CellFigures]) -> list[Block]:
    columns = {
        "turns\ntimed": [f"{cell.turns:,}" if cell.turns else "-" for cell in cells],
        "turn time\nover alone": [number(cell.turn_slowdown) for cell in cells],
        "mean\nbusy": [number(cell.busy_density) for cell in cells],
        "busy\nshare": [fine_percent(cell.busy_fraction) for cell in cells],
        "mean\nreward": [number(cell.mean_reward) for cell in cells],
        "non-zero\nturns": [fine_percent(cell.nonzero_turn_share) for cell in cells],
    }
    columns = {name: values for name, values in columns.items() if set(values) != {"-"}}
    if not columns:
        return []
    rows = [
        (config_label(cell.config, cell.smt), str(cell.density), *figures)
        for cell, *figures in zip(cells, *columns.values(), strict=True)
    ]
    caption = (
        "A sandbox is busy from when a turn is due until it answers, and only resident while the "
        "model writes. Latencies leave those waits out."
    )
    thinks = any(cell.busy_fraction for cell in cells)
    return [Table(("config", "resident", *columns), rows, caption=caption * thinks)]
