"""Writes the chapter on the time to a new sandbox's first reply."""

from collections.abc import Sequence

from runner.analysis.figures import HostFigures, Summary
from runner.analysis.findings import HostResults
from runner.analysis.grouping import grouped
from runner.analysis.startup import BestLaunches, StartupCell
from runner.report.document import Answer, Chapter, Chart, Section, Series, Stat, Table
from runner.report.series import by_series, introduced, percentile, remarks, series_title
from runner.report.wording import number

_WORDS = {"cold": "a cold start", "snapshot": "a snapshot", "pool": "the warm pool"}


def startup_chapter(summary: Summary, hosts: Sequence[HostResults]) -> Chapter:
    by_name = {each.host.name: each.host for each in hosts}
    answers, sections = [], []
    for cells in by_series(summary.all_of(StartupCell)):
        host = by_name[cells[0].host]
        title = f"Start-up: {series_title(cells[0], host)}"
        modes = grouped(cells, lambda cell: cell.mode)
        answers += [] if host.did_not_run(cells[0]) else [_answer(title, modes)]
        pool = [_pool_table(modes["pool"])] if "pool" in modes else []
        notes = remarks(cells, host, lambda cell: f"{cell.mode}/{cell.burst}")
        sections.append(Section(title, introduced(_chart(modes), _table(cells), *pool, *notes)))
    best = [_launches_answer(each, by_name[each.host]) for each in summary.all_of(BestLaunches)]
    return Chapter(answers + best, sections)


def _launches_answer(best: BestLaunches, host: HostFigures) -> Answer:
    sentences = [f"A burst of {best.burst} is then all answered in {_ms(best.whole_burst_ms)}."]
    if best.within_noise:
        sentences.append(
            f"It is not measurably slower with {', '.join(map(str, best.within_noise))}."
        )
    if best.failed:
        sentences.append(f"Samples failed with {', '.join(map(str, best.failed))}.")
    headline = f"From {_WORDS[best.mode]}, --launches {best.launches} was best."
    return Answer(f"Launches at once: {series_title(best, host)}", headline, sentences)


def _answer(title: str, modes: dict[str, list[StartupCell]]) -> Answer:
    smallest = [cells[0] for cells in modes.values()]
    times = ", ".join(f"{_ms(c.p50_ms)} from {_WORDS[c.mode]}{_at_once(c)}" for c in smallest)
    sentences = []
    for cells in modes.values():
        if (cell := cells[-1]).burst > 1:
            missed = (
                f"; {misses / cell.samples:.0%} miss it" if (misses := cell.pool_misses) else ""
            )
            sentences.append(
                f"A burst of {cell.burst} from {_WORDS[cell.mode]} is all answered in "
                f"{_ms(cell.whole_burst_ms)}{missed}."
                if not cell.failures
                else f"In bursts of {cell.burst} from {_WORDS[cell.mode]}, "
                f"{cell.failures} of {cell.samples} failed."
            )
    if (pool := modes.get("pool")) and pool[0].idle_pss_mib:
        sentences.append(f"An idle sandbox in the pool holds {number(pool[0].idle_pss_mib)} MiB.")
    stats = [Stat(_ms(cell.p50_ms), f"{cell.mode}, median") for cell in smallest if cell.p50_ms]
    return Answer(title, f"The median first reply takes {times}.", sentences, stats)


def _at_once(cell: StartupCell) -> str:
    return f" ({cell.burst} at once)" if cell.burst > 1 else ""


def _ms(value: float | None) -> str:
    return "a failure" if value is None else f"{number(value)} ms"


def _table(cells: Sequence[StartupCell]) -> Table:
    headings = "mode", "burst", "samples", "failed", "ready\np50", "p50", "p95", "p99", "max"
    rows = [
        (
            cell.mode,
            *map(str, (cell.burst, cell.samples, cell.failures)),
            number(cell.ready_p50_ms, "failed"),
            percentile(cell.p50_ms, 0.5, cell),
            percentile(cell.p95_ms, 0.95, cell),
            percentile(cell.p99_ms, 0.99, cell),
            number(cell.max_ms, "failed"),
            number(cell.idle_pss_mib),
        )
        for cell in cells
    ]
    caption = "Times are milliseconds from asking for a sandbox to the end of its first command."
    return Table((*headings, "idle\nMiB"), rows, caption=caption)


def _pool_table(cells: Sequence[StartupCell]) -> Table:
    rows = [
        (
            *map(str, (cell.burst, cell.pool_size, cell.pool_misses)),
            f"{(cell.pool_misses or 0) / cell.samples:.0%}",
            number(cell.hit_p50_ms),
            number(cell.miss_p50_ms),
        )
        for cell in cells
    ]
    headings = "burst", "pool", "misses", "share", "hit\np50 ms", "miss\np50 ms"
    return Table(headings, rows, left=(), caption="A miss starts a sandbox of its own.")


def _chart(modes: dict[str, list[StartupCell]]) -> Chart:
    series = []
    for mode, cells in modes.items():
        bursts = [cell.burst for cell in cells]
        series.append(Series(f"{mode}, p50", bursts, [c.p50_ms for c in cells], colour_of=mode))
        tail = [cell.p95_ms for cell in cells]
        series.append(Series(f"{mode}, p95", bursts, tail, dashed=True, colour_of=mode))
    return Chart(
        "Time to the first reply", "sandboxes asked for at once", "milliseconds", series, log_y=True
    )
