"""Formats figures and names for people to read."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

from runner.analysis.figures import (
    Caution,
    FailureCount,
    SampledCell,
    SkippedCell,
    Subject,
    Warnings,
)
from runner.analysis.grouping import grouped
from runner.analysis.statistics import Ratio
from runner.model.backends import backend_kind
from runner.model.configs import config_label
from runner.model.run import HostInfo
from runner.model.sandbox_settings import SETTINGS
from runner.report.document import Text, Tone

_VERDICT_TONES: dict[str | None, Tone] = {"ok": "good", "inconclusive": "warning"}
ADVICE = {
    Caution.TOO_FEW_SAMPLES: "there are too few samples for p99 or for a whole group",
    Caution.RELEASE_SKEW: "sandboxes were released unevenly, by over 5% of p50; a longer workload "
    "is less affected",
    Caution.HARNESS_SHARE: "reading the replies took over 5% of p50; use a longer workload, or run "
    "as root so that the harness can go first",
    Caution.STEAL: "the hypervisor took over 5% of the CPU time; use a metal or dedicated host",
    Caution.FOREIGN_CPU: "other programs used over 5% of the CPU time; stop them and measure again",
    Caution.SWAPPING: "the host swapped; lower the density or turn swap off",
    Caution.GENERATOR_LIMIT: "the load generator used over 25% of the CPU time, so the figures are "
    "partly its own; use a longer workload",
    Caution.UNSTEADY: "throughput times mean latency is over 10% off the concurrency; raise "
    "--warmup and --duration",
    Caution.EMULATED: "the host is emulated, so these times say nothing of real hardware",
    Caution.PLACEMENT_NOT_HELD: "the kernel did not keep the planned placement; run `doctor`",
    Caution.UNREPRESENTATIVE: "the work did not run as meant, so these figures do not describe it",
}


def cautions_in(warnings: Warnings) -> list[Caution]:
    """Returns the cautions, without the text that follows `unrepresentative`."""
    return [Caution(each) for each in warnings if each in ADVICE]


def advice(caution: Caution, spec: Mapping[str, Any]) -> str:
    if "imported_from" in spec:
        shrunk = "fewer microVMs ran than the density says"
        return shrunk if caution is Caution.PLACEMENT_NOT_HELD else ADVICE[caution]
    if caution is not Caution.TOO_FEW_SAMPLES:
        return ADVICE[caution]
    return f"{ADVICE[caution]}; raise {'--rounds' if 'rounds' in spec else '--time-allowance'}"


def printable(text: str, limit: int = 400) -> str:
    """Returns the text on one line, without the characters that could control a terminal."""
    line = " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).split())
    return line if len(line) <= limit else f"{line[: limit - 3]}..."


def number(value: float | None, missing: str = "-") -> str:
    """Formats a number with about three significant digits, and no exponent."""
    if value is None:
        return missing
    if value and abs(value) < 0.1:
        decimals = min(9, 2 - math.floor(math.log10(abs(value))))
        return f"{value:.{decimals}f}".rstrip("0").rstrip(".")
    return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"


def dollars(usd: float | None) -> str:
    if usd is None:
        return "unknown"
    decimals = 0 if usd >= 1000 or not usd else max(2, 2 - math.floor(math.log10(usd)))
    return f"${usd:,.{decimals}f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def interval(ratio: Ratio) -> str:
    if ratio.value is None:
        return "-"
    bounds = "" if ratio.low == ratio.high else f" ({ratio.low:.2f}-{ratio.high:.2f})"
    return f"{ratio.value:.2f}{bounds}"


def verdict_tag(verdict: str | None) -> Text:
    return Text(verdict or "none", _VERDICT_TONES.get(verdict, "bad"))


def located(remark: str, where: str) -> str:
    """Ends a remark as a sentence, with the cells that it is about."""
    return printable(f"{remark.rstrip('.')} (in {where}).", 600)


def sandbox_caveats(host: HostInfo) -> str:
    """Returns what a title must add if the figures are not from microVMs on metal."""
    labels = ["process sandboxes"] * host.has_processes + ["EMULATED"] * host.emulated
    labels += ["NESTED"] * host.is_nested
    return "".join(f", {label}" for label in labels)


def percent(share: float | None) -> str:
    """Formats a share as a whole percentage, but never as 0% for something that happened."""
    return "-" if share is None else "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def fine_percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def sandboxes(count: int) -> str:
    return "1 sandbox" if count == 1 else f"{count} sandboxes"


def workload_label(subject: Subject, with_memory: bool = False) -> str:
    params = {key: printable(str(value), 60) for key, value in subject.params.items()}
    name = f"`{params.pop('command')}`" if "command" in params else subject.workload
    if params.pop("tasks", None):
        name = f"tasks {params.pop('trajectory')}"
        if "without" in params:
            params["without"] = printable(", ".join(json.loads(str(subject.params["without"]))), 60)
    sizes = {
        "vcpus": subject.vcpus != 1 and subject.vcpus,
        "mem_mib": with_memory and subject.mem_mib,
    }
    settings = [
        setting.label.format(str(value).removesuffix(".0"))
        for key, setting in SETTINGS.items()
        if (value := params.pop(key, sizes.get(key)))
    ]
    plain = [params.pop("mix", ""), params.pop("quick", "") and "a tenth of the programs"]
    details = [detail for detail in plain if detail] + [
        f"with --{key}" if key in ("setup", "verify") else f"{key.replace('_', '-')} {value}"
        for key, value in params.items()
    ]
    details += settings
    return f"{name} ({', '.join(details)})" if details else name


def host_label(host: HostInfo) -> str:
    """Names a host, and says so if its figures are not from microVMs on real hardware."""
    details = [
        host.instance_type if host.instance_type != host.name else None,
        host.vcpus and f"{host.vcpus} vCPUs",
        host.is_service and not host.vcpus and "vCPUs unknown",
        host.sandbox.get("service") or backend_kind(host.backend).label,
        host.emulated and "EMULATED",
        host.is_nested and "NESTED",
    ]
    known = ", ".join(str(detail) for detail in details if detail)
    return printable(f"{host.name} ({known})" if known else host.name)


def not_ranked_lines(reasons: Mapping[str, str]) -> list[str]:
    return [f"{host} is not ranked here: {reason}." for host, reason in reasons.items()]


def missing_lines(files: Sequence[str]) -> list[str]:
    """Returns a line for each host's folder that has parts missing."""
    most = 12
    return [
        f"{counted(len(paths), 'part')} missing from {folder}: "
        + ", ".join(path.name for path in paths[:most])
        + (", and more; --json names them all." if paths[most:] else ".")
        for folder, paths in grouped(map(PurePath, files), lambda path: path.parent).items()
    ]


def refusal_remarks(count: int) -> list[str]:
    return [f"The service refused {counted(count, 'sample')} at its own limit"] * bool(count)


def failure_remarks(reasons: Mapping[str, FailureCount]) -> list[str]:
    return [f"Failed ({why}): {printable(each.example, 200)}" for why, each in reasons.items()]


def service_remarks(cell: SampledCell) -> list[str]:
    found = refusal_remarks(cell.refusals)
    if client := cell.client:
        found.append(
            f"Note: the round trip was {number(client.round_trip_ms)} ms, client delay "
            f"{number(client.delay_ms)} ms and release skew {number(client.release_skew_ms)} ms"
        )
    return found


def skipped_lines(skipped: Sequence[SkippedCell]) -> list[str]:
    densities: dict[tuple[str, str, str], set[int]] = {}
    for cell in skipped:
        key = cell.host, config_label(cell.config, cell.smt), cell.skipped
        densities.setdefault(key, set()).add(cell.density)
    return [
        printable(
            f"On {host}, {config} was skipped at {', '.join(map(str, sorted(at)))}: {reason}."
        )
        for (host, config, reason), at in densities.items()
    ]
