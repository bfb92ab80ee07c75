"""Describes a watched host, both as it runs and afterwards."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from runner.analysis.figures import HostFigures, Summary
from runner.analysis.findings import HostResults
from runner.analysis.watch import Watched, readings_of
from runner.model.observed import Reading
from runner.model.run import HostInfo
from runner.report.document import Answer, Chapter, Chart, Mark, Section, Series, Table, Text
from runner.report.wording import duration, host_label, percent, sandboxes, verdict_tag

_OBSERVED = (
    "The load was observed and not controlled, so anything that rose with it could be the cause."
)
_MOST_DOTS = 2000


def reading_line(host: HostInfo, reading: Reading) -> str:
    pressures = reading.cpu_pressure, reading.memory_pressure, reading.io_pressure
    slowdown = f", slowest {reading.slowdown:.2f}x" if reading.slowdown else ""
    return (
        f"{datetime.fromtimestamp(reading.time):%T}  {reading.resident} resident, "
        f"{reading.busy:.1f} busy on {host.vcpus} vCPUs  waiting {percent(reading.wait_share)}"
        f"{slowdown}  throttled {percent(reading.throttled_share)}  "
        f"pressure cpu/memory/io {'/'.join(map(percent, pressures))}  "
        f"{reading.memory_mib:,.0f} MiB, {reading.available_mib or 0:,.0f} free  {_placed(reading)}"
    ).rstrip()


def _placed(reading: Reading) -> str:
    counts = {name: getattr(reading, name) for name in ("pinned", "confined", "unpinned")}
    return ", ".join(f"{count} {name}" for name, count in counts.items() if count)


def watch_chapter(summary: Summary, hosts: Sequence[HostResults]) -> Chapter:
    answers, sections = [], []
    for found, results in zip(summary.all_of(Watched), hosts, strict=True):
        title = f"Observed on {host_label(results.host)}"
        answers.append(
            Answer(title, _headline(found), [*_sentences(found, results.host), _OBSERVED])
        )
        if found.levels:
            sections.append(Section(title, [_chart(found, results), _table(found)]))
    return Chapter(answers, sections)


def _headline(found: Watched) -> str:
    if not found.most_resident:
        return "No sandbox was seen."
    if found.wall_busy:
        return f"Sandboxes waited for a CPU once {found.wall_busy:.0f} were busy."
    if found.flat_to_busy:
        return f"No wall was seen, up to {found.flat_to_busy:.1f} busy sandboxes."
    return "Too little work was seen to judge."


def _sentences(found: Watched, host: HostFigures) -> Iterator[str]:
    if not (found.most_resident and found.fullest):
        yield (
            "Check the --cgroup pattern."
            if "cgroup" in host.spec
            else "No Firecracker process ran. For other sandboxes, give --cgroup."
        )
        return
    yield (
        f"In {duration(found.seconds)}, the host held up to {sandboxes(found.most_resident)} "
        f"({_placed(found.fullest)}). In 95% of readings, at most {found.peak_busy:.1f} were busy."
    )
    if found.share_past_wall:
        yield (
            f"In {percent(found.share_past_wall)} of the busy time, waiting made the slowest take "
            f"over {host.criteria.max_inflation:g}x their CPU time."
        )
    if found.throttled_share >= 0.01:
        yield f"CPU limits held them back for {percent(found.throttled_share)} of their busy time."
    if found.cpu_ceiling and found.wall_busy:
        yield f"At this mix of work, about {found.cpu_ceiling:,} would stay short of the wall."
    elif found.cpu_ceiling:
        yield f"At this mix of work, about {found.cpu_ceiling:,} would fill the vCPUs."
    if found.memory_ceiling:
        yield f"Memory would hold about {found.memory_ceiling:,}."


def _chart(found: Watched, results: HostResults) -> Chart:
    working = [each for each in readings_of(results) if each.slowdown]
    shown = working[:: 1 + len(working) // _MOST_DOTS]
    limit = results.host.criteria.max_inflation
    return Chart(
        "Waiting against busy sandboxes (observed)",
        "busy sandboxes",
        "slowdown from waiting",
        [Series("each reading", [each.busy for each in shown], [each.slowdown for each in shown])],
        style="dots",
        y_includes=(1, limit),
        marks=[Mark("y", limit, f"limit {limit:g}")],
        caption=_OBSERVED,
    )


def _table(found: Watched) -> Table:
    rows: list[Sequence[str | Text]] = [
        (
            f"{each.busy:.1f}",
            str(each.readings),
            percent(each.wait_share),
            f"{each.slowdown:.2f}",
            verdict_tag(each.verdict),
        )
        for each in found.levels
    ]
    return Table(["busy", "readings", "waiting", "slowest", "verdict"], rows, left=(4,))
