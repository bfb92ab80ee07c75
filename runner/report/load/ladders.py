"""Makes the tables, charts and remarks for one workload at each concurrency."""

from collections.abc import Callable, Sequence

from runner.analysis.cautions import TOLERATED_SHARE
from runner.analysis.figures import Caution
from runner.analysis.grouping import grouped
from runner.analysis.load.figures import LoadCell
from runner.analysis.statistics import enough_samples
from runner.model.configs import config_label
from runner.report.document import Chart, Series, Table, Text
from runner.report.load.answers import units_of
from runner.report.wording import (
    ADVICE,
    cautions_in,
    counted,
    dollars,
    failure_remarks,
    fine_percent,
    located,
    number,
    refusal_remarks,
)

_SHOWN_TASKS = 22
_ADVICE = ADVICE | {Caution.TOO_FEW_SAMPLES: "too few samples for p99; raise --duration"}


def _series_namer(cells: Sequence[LoadCell]) -> Callable[[LoadCell], str]:
    """Names only what differs among the cells."""
    hosts = len({cell.host for cell in cells}) > 1
    configs = len({(cell.config, cell.smt) for cell in cells}) > 1
    return lambda cell: " ".join(
        [cell.host] * hosts + [config_label(cell.config, cell.smt)] * configs
    )


def _table(
    cells: Sequence[LoadCell],
    headings: Sequence[str],
    figures: Callable[[LoadCell], Sequence[str]],
    caption: str = "",
) -> Table:
    name = _series_namer(cells)
    first = [""] if name(cells[0]) else []
    rows = [[*[name(cell)] * len(first), str(cell.concurrency), *figures(cell)] for cell in cells]
    return Table([*first, "at\nonce", *headings], rows, left=range(len(first)), caption=caption)


def ladder_table(cells: Sequence[LoadCell]) -> Table:
    def figures(cell: LoadCell) -> list[str]:
        margin = (cell.throughput_high or 0) - (cell.throughput_per_s or 0)
        spread = f" ±{number(margin)}" if cell.throughput_high else ""
        return [
            number(cell.throughput_per_s) + spread,
            *(_percentile(cell, *pair) for pair in zip(shares, _latencies(cell), strict=True)),
            "-" if cell.failures is None else f"{cell.failures:,}",
            dollars(cell.usd_per_million) if cell.throughput_per_s else "-",
        ]

    shares, size = (0.5, 0.95, 0.99), cells[0].units_per_sample
    rate = f"{units_of(cells[0])}\nper s (95%)"
    caption = f"A latency is that of {size} {units_of(cells[0])}." if size > 1 else ""
    headings = rate, "p50\nms", "p95\nms", "p99\nms", "failed", "per\nmillion"
    return _table(cells, headings, figures, caption)


def _latencies(cell: LoadCell) -> tuple[float | None, ...]:
    return cell.p50_ms, cell.p95_ms, cell.p99_ms


def _percentile(cell: LoadCell, share: float, value: float | None) -> str:
    on_a_failure = cell.failure_reasons and enough_samples(share, cell.samples or 0)
    return number(value, "failed" if on_a_failure else "-")


def use_table(cells: Sequence[LoadCell]) -> Table:
    def figures(cell: LoadCell) -> list[str]:
        use = cell.host_use
        stalls = use.cpu_pressure, use.memory_pressure, use.io_pressure
        return [
            number(cell.mean_in_flight),
            _percent(use.cpu_share),
            _percent(cell.steal_share),
            number(use.peak_memory_mib and use.peak_memory_mib / 1024),
            "/".join(map(_percent, stalls)),
            fine_percent(cell.generator_share),
            f"{_percent(cell.group_wait)} of {cell.group}" if cell.group else "-",
        ]

    headings = (
        *("in\nflight", "host\nCPU", "steal", "memory\nGiB", "pressure\nCPU/mem/IO"),
        *("generator\nCPU", "group\nwait"),
    )
    caption = "Group wait is the share of a group's time that it would spend on its slowest member."
    return _table(cells, headings, figures, caption)


def _restoring(cells: Sequence[LoadCell]) -> list[Text]:
    """Describes the time spent restoring files, if it is enough to affect the throughput."""
    slowed = [cell for cell in cells if (cell.restore_share or 0) > TOLERATED_SHARE]
    if not slowed:
        return []
    name = _series_namer(cells)
    figures = "; ".join(
        f"{name(cell)} at {cell.concurrency}, {number(cell.restore_ms)} ms "
        f"({_percent(cell.restore_share)})".strip()
        for cell in slowed
    )
    line = (
        "Restoring a sandbox's files after each unit adds no latency, but lowers throughput. "
        f"Its time, and its share of the sandboxes' time: {figures}."
    )
    return [Text(line, "quiet")]


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"


def split_table(cell: LoadCell) -> Table:
    split = sorted((cell.steps or cell.tasks).items(), key=lambda item: -item[1].time_share)
    rows = [
        [
            *(name, f"{task.samples:,}", f"{task.failures:,}", fine_percent(task.time_share)),
            number(task.mean_ms),
            *(() if cell.steps else (number(task.p50_ms), number(task.p99_ms))),
        ]
        for name, task in split[:_SHOWN_TASKS]
    ]
    caption = f"These are from {cell.host} at concurrency {cell.concurrency}."
    if len(split) > _SHOWN_TASKS:
        caption += f" They are the {_SHOWN_TASKS} costliest; summary.json has all {len(split)}."
    headings = "samples", "failed", "share\nof time", "mean\nms"
    if cell.steps:
        return Table(("step", *headings), rows, caption=caption)
    return Table(("task", *headings, "p50\nms", "p99\nms"), rows, caption=caption)


def charts(rivals: Sequence[Sequence[LoadCell]]) -> list[Chart]:
    cells = [cell for levels in rivals for cell in levels]
    name = _series_namer(cells)
    lines = grouped(cells, lambda cell: name(cell) or cell.host)
    if all(len(line) < 2 for line in lines.values()):
        return []
    rates, tails = [], []
    for label, line in lines.items():
        x = [cell.concurrency for cell in line]
        low, high = [c.throughput_low for c in line], [c.throughput_high for c in line]
        rates.append(Series(label, x, [cell.throughput_per_s for cell in line], low, high))
        tails.append(Series(f"{label} p99", x, [c.p99_ms for c in line], colour_of=label))
        medians = [cell.p50_ms for cell in line]
        tails.append(Series(f"{label} p50", x, medians, dashed=True, colour_of=label))
    return [
        Chart("Throughput", "concurrency", f"{units_of(cells[0])} a second", rates, log_x=True),
        Chart("Latency", "concurrency", "milliseconds", tails, log_x=True, log_y=True),
    ]


def remarks(cells: Sequence[LoadCell]) -> list[Text]:
    name, where = _series_namer(cells), dict[str, list[str]]()
    for cell in cells:
        said = [f"Warning: {_ADVICE[caution]}" for caution in cautions_in(cell.warnings)]
        said += [f"Note: {note}" for note in cell.notes] + refusal_remarks(cell.refusals)
        said += failure_remarks(cell.failure_reasons)
        if cell.warmup_failures:
            said.append("Note: samples failed outside the window, which the figures leave out")
        if cell.lost_sandboxes:
            said.append(f"Note: {counted(cell.lost_sandboxes, 'time')}, a sandbox died or hung")
        for remark in said:
            where.setdefault(remark, []).append(f"{name(cell) or 'the row'} at {cell.concurrency}")
    return [
        Text(located(remark, "every row" if len(at) == len(cells) else ", ".join(at)), "quiet")
        for remark, at in where.items()
    ] + _restoring(cells)
