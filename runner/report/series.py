"""Names and annotates a series of cells, for the chapters of `episodes` and `startup`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from runner.analysis.figures import HostFigures, Measured, SampledCell
from runner.analysis.grouping import grouped
from runner.analysis.startup import BestLaunches
from runner.analysis.statistics import enough_samples
from runner.report.document import Block, Table, Text
from runner.report.wording import (
    advice,
    cautions_in,
    failure_remarks,
    host_label,
    located,
    number,
    printable,
    service_remarks,
    workload_label,
)

Named = TypeVar("Named", bound=Measured)
Cell = TypeVar("Cell", bound=SampledCell)


def by_series(cells: Sequence[Named]) -> list[list[Named]]:
    return list(grouped(cells, series_key).values())


def series_key(cell: Measured) -> tuple[Any, ...]:
    return cell.subject_key, cell.config, cell.smt


def host_title(host: HostFigures) -> str:
    socket = f", socket {host.spec['socket']}" if "socket" in host.spec else ""
    return host_label(host) + socket


def series_title(cell: Measured | BestLaunches, host: HostFigures) -> str:
    with_memory = not host.has_processes or "mem_mib" in host.spec
    title = f"{workload_label(cell, with_memory)} on {host_title(host)}"
    if host.spec.get("configs") != ["A"]:
        title += f", placement {cell.config}"
    return f"{title}, SMT {cell.smt}" if cell.smt else title


def introduced(*blocks: Block | None) -> list[Block]:
    """Puts each table's caption before it as text, since the terminal shows no captions."""
    found: list[Block] = []
    for block in filter(None, blocks):
        if isinstance(block, Table) and block.caption:
            found += [Text(block.caption, "quiet"), replace(block, caption="")]
        else:
            found.append(block)
    return found


def percentile(value: float | None, share: float, cell: SampledCell, unit_ms: float = 1) -> str:
    missing = "failed" if enough_samples(share, cell.samples) else "-"
    return number(value and value / unit_ms, missing)


def remarks(cells: Sequence[Cell], host: HostFigures, name: Callable[[Cell], str]) -> list[Text]:
    where: dict[str, list[str]] = {}
    for cell in cells:
        found = [
            f"Warning: {advice(each, {'rounds': True})}" for each in cautions_in(cell.warnings)
        ]
        found += failure_remarks(cell.failure_reasons)
        found += [f"Note: {note}" for note in cell.notes] + service_remarks(cell)
        if cell.warmup_failures and not cell.failures:
            found.append("Note: there were failures in warm-up, which the figures leave out")
        for remark in found:
            where.setdefault(remark, []).append(name(cell))
    lines = [
        located(remark, "every row" if len(at) == len(cells) else ", ".join(at))
        for remark, at in where.items()
    ]
    if why := host.sandbox.get("why_not_isolated"):
        lines.append(f"Note: sandboxes were not isolated: {why.rstrip('.')}.")
    return [Text(printable(x, 600), "quiet" if x.startswith("Note") else "warning") for x in lines]
