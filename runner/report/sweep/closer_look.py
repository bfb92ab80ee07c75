"""Charts one placement's samples: how they spread, why they were slow, and where they ran."""

from collections.abc import Mapping, Sequence

import numpy as np

from runner.analysis.figures import CellFigures, SlowestSamples
from runner.analysis.samples import CellSamples
from runner.model.topology import Topology
from runner.report.document import Chart, CoreMap, Series, Tile
from runner.report.sweep.curves import spans_widely
from runner.report.wording import sandboxes

# Finer in the tail, which is what a step waits for.
_PERCENTS = (1, *range(4, 90, 4), *range(90, 99), 98.5, 99, 99.3, 99.6, 99.8, 99.9, 100)
_THROTTLED = "throttled by the CPU quota"


def distribution_chart(samples: Mapping[int, CellSamples]) -> Chart:
    series = []
    for density, held in samples.items():
        times = {percent: held.ranking.quantile(percent / 100) for percent in _PERCENTS}
        reached = {percent: time for percent, time in times.items() if time is not None}
        series.append(Series(sandboxes(density), list(reached.values()), list(reached)))
    return Chart(
        "How many samples had answered, and when",
        "milliseconds",
        "% of samples",
        series,
        style="curves",
        log_x=spans_widely([float(x) for each in series for x in each.x]),
        caption="A curve that leans over at the top is a tail. Failures stop it short of 100%.",
    )


def slowness_chart(cells: Sequence[CellFigures]) -> Chart | None:
    known = {
        str(cell.density): cell.slowest_samples
        for cell in cells
        if cell.slowest_samples and cell.slowest_samples.cpu_ms is not None
    }
    if not known:
        return None
    names = "their own CPU time", "queueing for a CPU", _THROTTLED, "neither"
    parts = zip(*map(_split, known.values()), strict=True)
    caption = (
        "Bars are means of the slowest 5% of successes. "
        "Time that is neither went to the disk, locks, sleep or the harness."
    )
    if not all(slowest.wait_complete for slowest in known.values()):
        caption += " Child processes' queueing was not seen here, and counts as neither."
    return Chart(
        "Why the slowest samples were slow",
        "sandboxes",
        "milliseconds",
        [
            Series(name, list(known), times)
            for name, times in zip(names, parts, strict=True)
            if name != _THROTTLED or "cpu_quota" in cells[0].params
        ],
        style="stacked",
        caption=caption,
        tabulated=True,
    )


def _split(slowest: SlowestSamples) -> tuple[float, ...]:
    """Splits the slowest samples' latency into CPU time, waiting for a CPU, throttling and the
    rest. Threads run side by side, so their times are scaled down if they add up to more than the
    latency."""
    parts = slowest.cpu_ms or 0, slowest.wait_ms or 0, slowest.throttled_ms or 0
    scale = min(1, slowest.latency_ms / (sum(parts) or 1))
    return *(part * scale for part in parts), max(0, slowest.latency_ms - sum(parts))


def repeats_chart(cells: Sequence[CellFigures]) -> Chart:
    dots = [(str(cell.density), time) for cell in cells for time in cell.slowest_by_repeat_ms]
    times = [time for _, time in dots]
    return Chart(
        "Spread between repeats",
        "sandboxes",
        f"slowest of {max(cell.group for cell in cells)}, ms",
        [Series("each repeat", [density for density, _ in dots], times)],
        style="dots",
        log_y=spans_widely(times),
        caption=f"A dot is a {'window' if cells[0].steady else 'repeat, with new sandboxes'}. "
        "The intervals come from how far these lie apart.",
        tabulated=True,
    )


def core_map(samples: CellSamples, topology: Topology | None) -> CoreMap | None:
    cpus = np.where(samples.failed, np.nan, samples.column("host_cpu"))
    means = {
        int(cpu): float(samples.latency[cpus == cpu].mean())
        for cpu in np.unique(cpus[~np.isnan(cpus)])
    }
    if not means:
        return None

    def tiles(core: Sequence[int]) -> list[Tile]:
        return [Tile(f"CPU {cpu}", means.get(cpu)) for cpu in core]

    groups = [
        (f"NUMA node {node.id}", [tiles(core) for core in topology.cores if core[0] in node.cpus])
        for node in (topology.cpu_nodes if topology else ())
        if topology
    ]
    if unplaced := sorted(means.keys() - set(topology.cpus if topology else ())):
        groups.append(("Other CPUs" if groups else "CPUs", [tiles([cpu]) for cpu in unplaced]))
    stacked = topology and topology.threads_per_core > 1
    return CoreMap(
        f"Mean latency on each CPU, with {sandboxes(samples.cell.density)}",
        "ms",
        groups,
        "A sample counts for the CPU that it ended on."
        + (" Stacked tiles are the threads of one core." if stacked else ""),
    )
