"""The answer in plain words: how many sandboxes fit, why, how surely, and at what cost."""

import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from runner.analysis.figures import Caution, CellFigures
from runner.analysis.fleet import fails_too_often
from runner.analysis.recommend import brackets, faster_rival
from runner.analysis.support import Objection
from runner.model.configs import config_label
from runner.model.sandbox_settings import AUTO_OVERCOMMIT
from runner.model.steady import MEMORY_TARGET
from runner.protocol.workloads import OWN_WORKLOADS
from runner.report.document import Answer, Stat
from runner.report.sweep.hosts import Outcome
from runner.report.sweep.think_time import forecast_sentences, share_sentences, think_sentences
from runner.report.wording import counted, dollars, number, percent, printable, sandboxes

_DOUBTS = {
    Caution.EMULATED: "the host was emulated",
    Caution.SWAPPING: "the host swapped",
    Caution.STEAL: "the hypervisor took CPU time",
    Caution.FOREIGN_CPU: "other programs were running",
    Caution.RELEASE_SKEW: "sandboxes were released unevenly",
    Caution.HARNESS_SHARE: "the harness took a share of the time",
}
_BINDS = {
    "CPU": "CPU binds",
    "CPU quota": "The CPU quota binds",
    "memory": "Memory binds",
    "disk": "The disk binds",
    "failures": "Failures bind",
    "reward": "Lost reward binds",
}
_OUT_OF_ROOM = "of memory available"
_UNCROWDED_RATIO = 0.5


class Cause(NamedTuple):
    resource: str
    clause: str


def sweep_answer(subject: str, outcome: Outcome, against: Sequence[Objection]) -> Answer:
    """Says how many sandboxes fit, and what happens beyond that. `against` holds the reasons why
    this host's results must not become a profile."""
    flat = outcome.flat
    series = {cell.density: cell for cell in outcome.chosen}
    wall = series.get(flat.wall_density or 0)
    baseline = next((cell for cell in series.values() if cell.baseline), None)
    if flat.density is None:
        first = wall or series[min(series)]
        why = f"At {first.density}, {_what_happens(first, baseline)}."
        headline = f"No density {'has' if wall else 'was shown to have'} a flat tail."
        return Answer(subject, headline, [why, _next_step(outcome, against), *_cheapest(outcome)])
    fitting = series[flat.density]
    crowded = list(_crowded_baseline(outcome, baseline))
    if crowded and fitting.baseline:
        walled = [f"At {wall.density}, {_what_happens(wall, baseline)}."] if wall else []
        return Answer(subject, "No density was shown to have a flat tail.", [*crowded, *walled])
    placement = "unknown" if outcome.host.is_service else config_label(flat.config, flat.smt)
    headline = f"{flat.density:,} {'sandbox fits' if flat.density == 1 else 'sandboxes fit'}"
    headline = f"{'At least ' * (not wall and flat.binds is None)}{headline} with a flat tail"
    per_vcpu = flat.ratio and f"{flat.ratio / flat.vcpus:.2f} per vCPU"
    is_one_step = flat.busy_density is not None and not fitting.steady
    details = per_vcpu, f"placement {placement}", is_one_step and "in one synchronous step"
    headline += f" ({', '.join(each for each in details if each)})"
    headline += f", and {wall.density:,} do not." if wall else "."
    sentences = [
        *crowded,
        *_limits(outcome, wall, baseline),
        _how_sure(outcome, fitting, wall, baseline),
        _next_step(outcome, against),
        *share_sentences(baseline),
        *forecast_sentences(flat, baseline),
        *think_sentences(flat, fitting),
        *_groups_hit(fitting),
        *_other_placements(outcome, fitting),
        *_cost(outcome),
        *_cheapest(outcome),
    ]
    stats = [
        Stat(f"{flat.density}{'+' * flat.is_floor}", "sandboxes per host"),
        Stat(placement, "placement"),
        Stat(_binding(outcome, wall, baseline), "what binds"),
        Stat(
            f"{flat.density} to {wall.density}" if wall else "not reached",
            "where the wall lies" if wall else "the wall",
        ),
    ]
    if flat.usd_per_million:
        stats.append(Stat(dollars(flat.usd_per_million), "per million samples"))
    return Answer(subject, headline, sentences, stats)


def _limits(
    outcome: Outcome, wall: CellFigures | None, baseline: CellFigures | None
) -> Iterator[str]:
    """Says what binds, or why no wall was found."""
    flat = outcome.flat
    if wall:
        binds = _BINDS.get(_binding(outcome, wall, baseline))
        at = f"{binds}: at" if binds else "At"
        yield f"{at} {wall.density:,}, {_what_happens(wall, baseline)}."
        if flat.binds == "disk":
            yield f"The host was stalled on I/O {wall.io_pressure:.0%} of the time."
    elif _ran_out_of_memory(outcome):
        yield _memory_binds(outcome)
    elif flat.binds == "disk":
        yield "The disk binds before the wall is reached: it holds no higher density."
    elif flat.undecided:
        last = next(cell for cell in outcome.chosen if cell.density == flat.undecided[-1])
        yield f"No wall was found, because {last.density:,} has no verdict: {last.reason}."
    else:
        spec = outcome.host.spec
        searched = spec.get("find_wall") or (spec.get("steady") and not spec.get("densities"))
        more = "a longer --time-allowance" if searched else "higher --densities"
        yield f"The wall was not reached, so try {more}."


def _memory_binds(outcome: Outcome) -> str:
    flat, densest = outcome.flat, outcome.chosen[-1]
    binds = f"Memory binds at {densest.density:,}, before the wall is reached"
    if flat.params.get("overcommit") == AUTO_OVERCOMMIT:
        used = f"They used {number(densest.host_memory_mib)} MiB"
        return f"{binds}. {used}, and about {1 - MEMORY_TARGET:.0%} is kept free as a margin."
    forecast = outcome.chosen[0].forecast
    by_peaks = forecast.memory_by_peaks if forecast else flat.memory_ceiling
    if not by_peaks or by_peaks <= densest.density:
        return f"{binds}."
    measure = "; `--overcommit auto` measures that" * densest.steady
    return (
        f"{binds}, because each sandbox's memory is reserved. Their measured peaks of about "
        f"{number(densest.working_pss_mib)} MiB would allow about {by_peaks:,}{measure}."
    )


def _next_step(outcome: Outcome, against: Sequence[Objection]) -> str:
    host = outcome.host
    if outcome.flat.workload not in OWN_WORKLOADS and host.has_processes and host.state == "done":
        return (
            "Next, measure your own rollouts: tailwall sweep --trajectory PATH --think-time exp:8"
        )
    if against:
        return f"This gives no profile yet. {against[0].problem} {against[0].fix}"
    return f"Next: tailwall recommend {shlex.quote(host.run)} --rollouts N --out profile"


def _crowded_baseline(outcome: Outcome, baseline: CellFigures | None) -> Iterator[str]:
    if outcome.host.imported_from and baseline and (baseline.ratio or 0) > _UNCROWDED_RATIO:
        yield (
            f"The lowest density, {baseline.density}, is the baseline, and at {baseline.ratio:.2f} "
            "per vCPU may be slowed already: the wall may be lower."
        )


def _groups_hit(cell: CellFigures) -> Iterator[str]:
    if cell.groups_hit:
        yield (
            f"At {cell.density}, {cell.failures:,} of {cell.samples:,} samples failed. One failure "
            f"wastes its group, and {percent(cell.groups_hit)} of groups of {cell.group} are hit."
        )


def _other_placements(outcome: Outcome, fitting: CellFigures) -> Iterator[str]:
    """Yields a sentence for each placement whose tail is flat, but which another placement beats on
    speed."""
    flat_ones = [each.last_ok for each in brackets(outcome.cells) if each.last_ok]
    for own in flat_ones:
        rival = faster_rival(own, outcome.cells, outcome.host.criteria.max_inflation)
        if rival and (own is fitting or own.density > fitting.density):
            yield (
                f"{config_label(own.config, own.smt)} is flat up to {own.density} against its own "
                f"baseline, but its slowest of {own.group} takes "
                f"{number(own.slowest_of_group_ms)} ms there, and that of "
                f"{config_label(rival.config, rival.smt)} at {rival.density} only "
                f"{number(rival.slowest_of_group_ms)} ms."
            )


def _how_sure(
    outcome: Outcome, fitting: CellFigures, wall: CellFigures | None, baseline: CellFigures | None
) -> str:
    flat = outcome.flat
    if fitting.baseline or not baseline:
        sure = f"{fitting.density} is the baseline, which is flat by definition"
    else:
        evidence = f"{fitting.samples:,} samples, {counted(fitting.repeats, 'repeat')}"
        if fitting.steady:
            evidence = f"{fitting.turns:,} turns, {counted(fitting.repeats, 'window')}"
        excess = (fitting.inflation.high or 1) - 1
        sure = (
            f"With 95% confidence, a step at {fitting.density:,} waits "
            f"{f'at most {excess:.1%}' if excess > 0 else 'no'} longer than {_uncrowded(baseline)} "
            f"({evidence})"
        )
        if excess < 0 and fitting.steady:
            gain = f"{1 - (fitting.inflation.value or 1):.0%}"
            sure += f". It was {gain} faster, so this machine's speed drifts, which the 95% omits"
    if fitting.steady and flat.wall_estimate:
        sure += f". The wall itself is likely near {flat.wall_estimate:,}"
    if wall and flat.undecided:
        unclear = [cell for cell in outcome.chosen if cell.density in flat.undecided]
        at = ", ".join(f"{cell.density:,}" for cell in unclear)
        sure += f". There is no clear verdict at {at}: {unclear[0].reason}"
    warnings = {*fitting.warnings, *(wall.warnings if wall else ())}
    doubts = " and ".join(doubt for caution, doubt in _DOUBTS.items() if caution in warnings)
    return f"{sure}. Take care: {doubts}." if doubts else f"{sure}."


def _uncrowded(baseline: CellFigures) -> str:
    return "on an uncrowded host" if baseline.steady else f"with {sandboxes(baseline.density)}"


def _has_no_cost(outcome: Outcome) -> bool:
    """Returns whether the host is the user's own computer, which is not rented and so has no
    price."""
    host = outcome.host
    return host.name == "local" and not (host.usd_per_hour or host.instance_type)


def _cost(outcome: Outcome) -> Iterator[str]:
    host, flat = outcome.host, outcome.flat
    if _has_no_cost(outcome):
        return
    if not host.usd_per_hour:
        name = host.instance_type or host.name.partition(" (")[0]
        yield f"The price is unknown; `report --price {name}=USD` gives one."
    elif flat.density:
        each = f"{dollars(host.usd_per_hour / flat.density)} an hour for each sandbox"
        if flat.usd_per_million is not None:
            each += f", and {dollars(flat.usd_per_million)} per million samples"
        yield f"At {dollars(host.usd_per_hour)} an hour ({host.price_source}) that is {each}."


def _cheapest(outcome: Outcome) -> Iterator[str]:
    choice = outcome.cheapest
    if _has_no_cost(outcome):
        return
    if choice.density is None:
        lacking = ": imported samples give no throughput" * bool(outcome.host.imported_from)
        yield f"No density can be called cheapest{lacking}."
        return
    label = f" ({config_label(choice.config, choice.smt)})" * (not outcome.host.is_service)
    work = f"{number(choice.throughput_per_s)} successes a second"
    if choice.usd_per_million is not None:
        work += f", {dollars(choice.usd_per_million)} per million"
    tail = "" if choice.inflation is None else f", at inflation {choice.inflation:.2f}"
    place = choice.config, choice.smt, choice.density
    cell = next(c for c in outcome.cells if (c.config, c.smt, c.density) == place)
    if fails_too_often(cell, outcome.host):
        tail += f", but {cell.failures / cell.samples:.0%} of its samples failed"
        tail += f", which hits {percent(cell.groups_hit)} of groups"
    densest = max(cell.density for cell in outcome.cells)
    edge = " That is the highest density tried." if choice.density == densest else ""
    peak = max((c for c in outcome.cells if c.verdict), key=lambda c: c.throughput_per_s or 0)
    if peak is not cell:
        edge = f" {peak.density} did {number(peak.throughput_per_s)}, which is not measurably more."
    yield f"Cheapest is {sandboxes(choice.density)}{label}: {work}{tail}.{edge}"


def _ran_out_of_memory(outcome: Outcome) -> bool:
    densest = outcome.chosen[-1]
    if densest.verdict != "ok" or outcome.host.state != "done":
        return False
    return any(c.density > densest.density and _OUT_OF_ROOM in c.skipped for c in outcome.skipped)


def _binding(outcome: Outcome, wall: CellFigures | None, baseline: CellFigures | None) -> str:
    if outcome.flat.binds:
        return "CPU" if outcome.flat.binds == "cpu" else outcome.flat.binds
    if wall is None:
        return "memory" if _ran_out_of_memory(outcome) else "nothing yet"
    if "out-of-memory" in wall.failure_reasons or Caution.SWAPPING in wall.warnings:
        return "memory"
    if _failed(wall):
        return "failures"
    return _cause(wall, baseline).resource if baseline else "not known"


def _failed(cell: CellFigures) -> bool:
    return cell.wall_cause == "failures"


def _what_happens(cell: CellFigures, baseline: CellFigures | None) -> str:
    if _failed(cell):
        reason, failures = next(iter(cell.failure_reasons.items()))
        return f"{cell.reason} ({reason}: {printable(failures.example, 200)})"
    if cell.wall_cause != "inflation" or not baseline or cell.inflation.value is None:
        return printable(cell.reason)
    slower = (
        f"the slowest of {cell.group} takes {cell.inflation.value:.2f}x as long as "
        f"{_uncrowded(baseline)}"
    )
    return slower + _cause(cell, baseline).clause


def _cause(cell: CellFigures, baseline: CellFigures) -> Cause:
    crowded, calm = cell.slowest_samples, baseline.slowest_samples
    if not crowded or not calm or crowded.latency_ms <= calm.latency_ms or crowded.cpu_ms is None:
        return Cause("not known", "")
    half_the_excess = (crowded.latency_ms - calm.latency_ms) / 2
    queueing = (crowded.wait_ms or 0) - (calm.wait_ms or 0)
    working = crowded.cpu_ms - (calm.cpu_ms or 0)
    if (crowded.throttled_ms or 0) - (calm.throttled_ms or 0) > half_the_excess:
        return Cause("CPU quota", ", because sandboxes are throttled by their CPU quota")
    if queueing > half_the_excess:
        return Cause("CPU", ", because sandboxes queue for a CPU")
    if working > half_the_excess:
        shared = "cores, caches or memory are shared"
        return Cause("CPU", f", because the same work takes more CPU time when {shared}")
    if queueing + working > half_the_excess:
        return Cause("CPU", ", because sandboxes both queue for a CPU and slow each other down")
    if crowded.wait_complete:
        suspects = "suspect the disk or a lock"
        return Cause("not CPU", f", and neither queueing nor CPU time explains it: {suspects}")
    return Cause("not known", ", though its CPU time is about the same")
