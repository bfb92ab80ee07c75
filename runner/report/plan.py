"""Prints the plan of a dry run in the terminal."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

from rich.console import Console

from runner.analysis.figures import SkippedCell, Subject
from runner.model.configs import config_label
from runner.model.cpulist import format_cpu_list
from runner.model.run import HostInfo
from runner.report.terminal import figure_table
from runner.report.wording import counted, duration, host_label, skipped_lines, workload_label

_SHOWN_RANGES = 4


def print_plan(
    document: Mapping[str, Any], console: Console, level: Sequence[str] = ("density",)
) -> None:
    """Prints the plan of a dry run. `level` names the keys that tell a placement's cells apart."""
    hosts = {each["name"]: HostInfo.model_validate(each) for each in document["hosts"]}
    placed = [cell for cell in document["cells"] if "skipped" not in cell]
    for subject, own in groupby(placed, key=Subject.model_validate):
        cells, host = list(own), hosts[subject.host]
        title = f"{workload_label(subject, not host.has_processes)} on {host_label(host)}"
        console.print(f"\n{title}", style="bold")
        headings = "config", *level, "per\nvCPU", "samples", "time", "vCPUs on", "VMM on", "nodes"
        table = figure_table(*headings, left=(0, *range(len(headings) - 3, len(headings))))
        for cell in cells:
            table.add_row(
                "unknown" if host.is_service else config_label(cell["config"], cell["smt"]),
                f"{'*' if cell['baseline'] else ''}{cell[level[0]]}",
                *(str(cell[key]) for key in level[1:]),
                "-" if cell["ratio"] is None else f"{cell['ratio']:.2f}",
                str(cell["samples"] or "-"),
                duration(cell["rough_seconds"]),
                *(
                    "-" if host.is_service else _ids(cell["sandboxes"], key)
                    for key in ("vcpu_cpus", "vmm_cpus", "mems")
                ),
            )
        console.print(table)
        if any(cell["baseline"] for cell in cells):
            console.print(
                "* the baseline" + ", where rollouts are timed alone" * ("steady" in document)
            )
        for note in dict.fromkeys(f"{c['config']}: {note}" for c in cells for note in c["notes"]):
            console.print(f"Note on {note}.", style="dim")
    skipped = [SkippedCell(**cell) for cell in document["cells"] if "skipped" in cell]
    for line in skipped_lines(skipped):
        console.print(line)
    usd_per_hour = sum(host.usd_per_hour or 0 for host in hosts.values())
    console.print(f"\n{_total(document, len(placed), usd_per_hour)}")
    if "day" in document:
        console.print(_day(document["day"], len(hosts)))
    console.print("Nothing was run.")


def _day(day: Mapping[str, Any], hosts: int) -> str:
    whole = (
        f"The whole day on {counted(hosts, 'host')}, with booting and set-up, is about "
        f"{duration(day['seconds'])} and ${day['usd']:.2f}."
    )
    cap = f"the cap of ${day['cap_usd']:.2f}, which lasts {duration(day['cap_seconds'])}"
    if day["fits"]:
        return f"{whole} That is within {cap}."
    options = [*day["would_fit"], f"a budget_usd of {math.ceil(day['usd'])}"]
    return f"{whole} That is past {cap}. It would fit with {', or with '.join(options)}."


def _total(document: Mapping[str, Any], cells: int, usd_per_hour: float) -> str:
    seconds, allowance = document["rough_seconds"], document["allowance_seconds"]
    total = f"{cells} cells, roughly {duration(seconds)}"
    if usd_per_hour:
        total += f" (${usd_per_hour * seconds / 3600:.2f} at ${usd_per_hour:.2f}/h)"
    if document.get("steady") and document["find_wall"]:
        total += ". The search starts at a forecast from the lone times, and picks the densities"
    elif document.get("find_wall"):
        total += f" to begin with; the search picks the rest, for up to {duration(allowance)}"
    elif allowance and allowance > seconds:
        total += f", or up to {duration(allowance)} if cells need more repeats"
    if any(cell["params"].get("command", "true") != "true" for cell in document["cells"]):
        total += ", taking the command to last a second"
    elif document.get("steady") and any("trajectory" in c["params"] for c in document["cells"]):
        total += ", taking each turn to last a second"
    return f"{total}."


def _ids(seats: Iterable[Mapping[str, Iterable[int]]], key: str) -> str:
    ids = {each for seat in seats for each in seat[key]}
    ranges = format_cpu_list(ids).split(",")
    if len(ranges) <= _SHOWN_RANGES:
        return ",".join(ranges)
    return f"{ranges[0]},{ranges[1]},.. ({len(ids)})"
