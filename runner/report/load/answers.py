"""Puts the answers of a `load` run into words."""

from collections import Counter
from collections.abc import Mapping, Sequence

from runner.analysis.figures import Caution, HostFigures, Subject
from runner.analysis.load.figures import LoadCell, LoadChoice
from runner.model.configs import config_label
from runner.report.document import Answer, Stat, Table, Text
from runner.report.wording import (
    counted,
    dollars,
    host_label,
    interval,
    not_ranked_lines,
    number,
    workload_label,
)

_UNITS = {
    "code": "programs",
    "tools": "trajectories",
    "browser": "trajectories",
    "sql": "queries",
    "game": "episodes",
    "coldstart": "starts",
    "mix": "rollouts",
    "swe": "episodes",
}
_NOT_REACHED = "The peak was not reached: that is the highest level, so try a higher --concurrency."
_DOUBTS = {
    Caution.UNSTEADY: "the load was not steady",
    Caution.GENERATOR_LIMIT: "the generator took a large share",
}


def units_of(subject: Subject) -> str:
    return _UNITS.get(subject.workload, "samples")


def host_answer(
    choices: Sequence[LoadChoice], cells: Sequence[LoadCell], host: HostFigures
) -> Answer:
    """Returns the answer for one workload on one host."""
    peak, *limited = choices
    subject, units = f"{workload_label(peak)} on {host_label(host)}", units_of(peak)
    if peak.concurrency is None:
        return Answer(
            subject, "No concurrency gave a throughput that can be relied on.", [_why(cells)]
        )
    several = len({(cell.config, cell.smt) for cell in cells}) > 1
    sentences = [] if peak.peak_reached else [_NOT_REACHED]
    if peak.usd_per_million:
        sentences.append(f"A million {units} cost {dollars(peak.usd_per_million)}.")
    else:
        sentences.append(f"For the cost, give `report` a price: --price {host.name}=USD.")
    if failures := sum(cell.failures or 0 for cell in cells):
        sentences.append(f"{counted(failures, 'sample')} failed, and are not throughput.")
    sentences += _doubts([peak])
    most = max((c for c in cells if c.placement_held), key=lambda c: c.throughput_per_s or 0)
    if most.concurrency != peak.concurrency:
        rate = f"{number(most.throughput_per_s)} a second"
        sentences.append(
            f"Concurrency {most.concurrency} did {rate}, which is not measurably more."
        )
    for choice in limited:
        limit = f"p99 within {number(choice.p99_limit_ms)} ms"
        if choice.concurrency is None:
            sentences.append(f"No concurrency was shown to keep {limit}.")
        else:
            sentences.append(f"With {limit}, it is {_rate(choice, several)}.")
    stats = [Stat(number(peak.throughput_per_s), f"{units} a second")]
    if peak.usd_per_million:
        stats.append(Stat(dollars(peak.usd_per_million), f"a million {units}"))
    return Answer(subject, f"The highest throughput is {_rate(peak, several)}.", sentences, stats)


def _rate(choice: LoadChoice, with_config: bool) -> str:
    config = f", placed as {config_label(choice.config, choice.smt)}" if with_config else ""
    rate = f"{number(choice.throughput_per_s)} {units_of(choice)} a second"
    return f"{rate} at concurrency {choice.concurrency}{config}"


def _doubts(choices: Sequence[LoadChoice]) -> list[str]:
    return [
        f"Take care: {doubt} for {', '.join(affected)}."
        for caution, doubt in _DOUBTS.items()
        if (affected := [f"{c.workload} on {c.host}" for c in choices if caution in c.warnings])
    ]


def _why(cells: Sequence[LoadCell]) -> str:
    if any(not cell.placement_held for cell in cells):
        return "The placement did not hold; run `doctor`."
    if any(cell.failures for cell in cells):
        return "Every sample failed."
    return "Nothing finished inside the window; raise --duration."


def suite_answer(choices: Sequence[LoadChoice], hosts: Mapping[str, HostFigures]) -> Answer:
    """Compares every workload on every host, each at its best concurrency for one goal."""
    limit = choices[0].p99_limit_ms
    subject = f"Steady load, {f'with p99 within {number(limit)} ms' if limit else 'at the peak'}"
    winners = [choice for choice in choices if choice.cheapest_host]
    sentences = [_saving(choice) for choice in winners]
    if any(choice.peak_reached is False for choice in choices):
        sentences.append("+ marks the highest concurrency measured: the peak was not reached.")
    if failing := [f"{c.workload} on {c.host} ({c.failures:,})" for c in choices if c.failures]:
        sentences.append(f"Samples failed, and are not throughput: {', '.join(failing)}.")
    sentences += _doubts(choices)
    if idle := [f"{c.workload} on {c.host}" for c in choices if c.concurrency is None]:
        sentences.append(f"No concurrency qualifies for {', '.join(idle)}; see its own table.")
    leading = winners or choices[:1]
    sentences += not_ranked_lines(dict(item for c in leading for item in c.not_ranked.items()))
    if unpriced := [name for name, host in hosts.items() if not host.usd_per_hour]:
        sentences.append(f"No price is known for {', '.join(unpriced)}; see `report --price`.")
    stats = [
        Stat(dollars(choice.usd_per_million), f"a million rollouts on {choice.host}")
        for choice in winners
        if choice.workload == "mix"
    ]
    return Answer(subject, _headline(winners, choices), sentences, stats, [_suite_table(choices)])


def _headline(winners: Sequence[LoadChoice], choices: Sequence[LoadChoice]) -> str:
    if not winners:
        hosts = list(dict.fromkeys(choice.host for choice in choices))
        return f"This is the most that {', '.join(hosts)} can do of each workload."
    host, wins = Counter(choice.host for choice in winners).most_common(1)[0]
    if len(winners) > 1:
        return f"{host} is cheapest for {wins} of {len(winners)} workloads."
    doubt = ", but not measurably" if winners[0].clearly_cheapest is False else ""
    return f"{host} is cheapest for {winners[0].workload}{doubt}."


def _saving(choice: LoadChoice) -> str:
    cost = f"{dollars(choice.usd_per_million)} a million {units_of(choice)}"
    sentence = f"{workload_label(choice)}: {choice.host}, at {cost}"
    if choice.host != choice.baseline_host and choice.cost_ratio.value:
        sentence += f", {1 - choice.cost_ratio.value:.1%} less than {choice.baseline_host}"
    if choice.clearly_cheapest is False:
        sentence += "; the next cheapest is within the interval"
    return f"{sentence}."


def _suite_table(choices: Sequence[LoadChoice]) -> Table:
    rows: list[list[str | Text]] = [
        [
            name,
            choice.host,
            f"{choice.concurrency or '-'}{'+' if choice.peak_reached is False else ''}",
            number(choice.throughput_per_s),
            "baseline"
            if choice.host == choice.baseline_host
            else interval(choice.throughput_ratio),
            number(choice.p99_ms),
            Text(
                dollars(choice.usd_per_million) if choice.concurrency else "-",
                "good" if choice.cheapest_host else "plain",
            ),
        ]
        for name, choice in zip(_short_names(choices), choices, strict=True)
    ]
    headings = "workload", "host", "at\nonce", "done\nper s", "over baseline\n(95%)", "p99\nms"
    kept = [n for n in range(7) if n != 4 or any(choice.baseline_host for choice in choices)]
    return Table(
        [(*headings, "per\nmillion")[n] for n in kept],
        [[row[n] for n in kept] for row in rows],
        left=(0, 1),
    )


def _short_names(choices: Sequence[LoadChoice]) -> list[str]:
    """Returns a workload's name for each row. Settings are spelt out only where they tell two rows
    apart."""
    variants = Counter(name for name, _ in {(c.workload, workload_label(c, True)) for c in choices})
    return [c.workload if variants[c.workload] == 1 else workload_label(c, True) for c in choices]
