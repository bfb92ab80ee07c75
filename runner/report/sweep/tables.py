"""Makes the tables of one workload on one host, and the remarks on them."""

from collections.abc import Sequence
from dataclasses import replace

from runner.analysis.figures import Caution, CellFigures, HostFigures
from runner.analysis.statistics import enough_samples
from runner.report.document import Table, Text
from runner.report.wording import (
    advice,
    cautions_in,
    interval,
    located,
    number,
    percent,
    printable,
    service_remarks,
    verdict_tag,
)


def verdict_table(cells: Sequence[CellFigures]) -> Table:
    group = max(cell.group for cell in cells)
    headings = "config", "density", "p50\nms", "p99\nms", f"slowest\nof {group}", "inflation (95%)"
    rows: list[Sequence[str | Text]] = [
        (
            *_name(cell),
            number(cell.p50_ms, "-" if cell.steady else "failed"),
            number(cell.p99_ms, "failed" if _has_failed_p99(cell) else "-"),
            number(cell.slowest_of_group_ms) + (f" /{cell.group}" if cell.group != group else ""),
            ("alone" if cell.steady else "baseline") if cell.baseline else interval(cell.inflation),
            verdict_tag(cell.verdict),
        )
        for cell in cells
    ]
    caption = (
        f"Density is sandboxes on the host. Inflation is the wait for the slowest of {group}, over "
        "the same at the baseline."
    )
    if cells[0].steady:
        caption += " Times are of whole rollouts, rebuilt from their turns, without model waits."
    return Table((*headings, "verdict"), rows, (0, 5, 6), caption).without_empty_columns()


def _has_failed_p99(cell: CellFigures) -> bool:
    return not cell.steady and enough_samples(0.99, cell.samples)


def detail_table(cells: Sequence[CellFigures]) -> Table:
    # A rule that finds a wall on an empty host only shows that the work is uneven.
    has_rule = all(cell.published_rule == "ok" for cell in cells if cell.baseline)
    columns: dict[str, list[str]] = {
        "config": [_name(cell)[0] for cell in cells],
        "density": [str(cell.density) for cell in cells],
        "vCPUs given\nper vCPU": [number(cell.ratio) for cell in cells],
        "samples": [f"{cell.samples:,}" for cell in cells],
        "failed": [f"{cell.failures:,}" for cell in cells],
        "own clock\np50 ms": [number(cell.own_p50_ms) for cell in cells],
        "amp\nG=64": [number(None if c.steady else c.amplification["64"]) for c in cells],
        "AWS\nrule": [(cell.published_rule if has_rule else None) or "-" for cell in cells],
        "done\nper s": [number(cell.throughput_per_s) for cell in cells],
        "PSS MiB\nidle": [number(cell.idle_pss_mib) for cell in cells],
        "PSS MiB\nworking": [number(cell.working_pss_mib) for cell in cells],
        "MiB used\nin all": [number(cell.host_memory_mib) for cell in cells],
    }
    table = Table.of(columns, folded_under="Samples, throughput and memory").without_empty_columns()
    steady, shown = cells[0].steady, " ".join(table.headings)
    meanings = {
        "samples": "Samples are the rollouts that ended." * steady,
        "own clock": "The own clock starts when the sandbox does, so it misses queueing.",
        "amp\n": "Amp is the slowest of 64 over p50.",
        "AWS": "AWS's rule says wall where p99 is over 1.2x p50, or amp is over 1.1.",
        "PSS": "PSS is one sandbox's share of the host's memory."
        + " It is the mean peak of the rollouts alone." * steady,
    }
    caption = " ".join(text for heading, text in meanings.items() if text and heading in shown)
    return replace(table, caption=caption)


def failure_table(cells: Sequence[CellFigures]) -> Table | None:
    by_reason: dict[str, list[CellFigures]] = {}
    for cell in cells:
        for reason in cell.failure_reasons:
            by_reason.setdefault(reason, []).append(cell)
    rows = [
        (
            Text(reason, "bad"),
            f"{sum(cell.failure_reasons[reason].count for cell in failing):,}",
            _where(failing, cells),
            printable(failing[0].failure_reasons[reason].example, 200),
        )
        for reason, failing in by_reason.items()
    ]
    return Table(("failure", "samples", "where", "example"), rows, (0, 2, 3)) if rows else None


def _where(some: Sequence[CellFigures], cells: Sequence[CellFigures]) -> str:
    if len(some) == len(cells):
        return "every cell"
    return ", ".join("/".join(_name(cell)) for cell in some)


def _name(cell: CellFigures) -> tuple[str, str]:
    return cell.config + (f" SMT {cell.smt}" if cell.smt else ""), str(cell.density)


def remarks(cells: Sequence[CellFigures], host: HostFigures) -> list[Text]:
    where: dict[str, list[CellFigures]] = {}
    for cell in cells:
        found = [f"Warning: {advice(caution, host.spec)}" for caution in cautions_in(cell.warnings)]
        found += [f"Note: {note.removeprefix(f'{cell.density} ')}" for note in cell.notes]
        found += service_remarks(cell)
        if cell.warmup_failures and not cell.failures:
            found.append("Note: samples failed in warm-up, which the figures leave out")
        if cell.groups_hit:
            found.append(f"Failures hit {percent(cell.groups_hit)} of groups of {cell.group}")
        if cell.verdict is None and Caution.UNREPRESENTATIVE not in cell.warnings:
            found.append(f"There is no verdict: {cell.reason}")
        for remark in found:
            where.setdefault(remark, []).append(cell)
    lines = [located(remark, _where(at, cells)) for remark, at in where.items()]
    if host.cpu_quota and host.cpu_quota < (host.vcpus or 0):
        lines.append(f"Note: a cgroup quota held this run to {host.cpu_quota:g} CPUs.")
    if why := host.sandbox.get("why_not_isolated"):
        lines.append(printable(f"Note: sandboxes were not isolated: {why.rstrip('.')}."))
    return [Text(line, "quiet" if line.startswith("Note") else "warning") for line in lines]
