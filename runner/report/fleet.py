"""Says which fleet to buy, from a sweep or an `episodes` run."""

import math
from collections.abc import Iterator, Mapping, Sequence

from runner.analysis.figures import HostFigures, Summary
from runner.analysis.fleet import Fleet, PricedFleet, within_limits
from runner.analysis.fleet_ranking import FleetRanking, within_noise
from runner.analysis.statistics import LEAST_REPEATS
from runner.report.break_even import break_even_chart, break_even_sentences, fleet_name
from runner.report.document import Answer, Table, Text
from runner.report.wording import (
    counted,
    dollars,
    interval,
    not_ranked_lines,
    percent,
    sandbox_caveats,
    workload_label,
)

_WITHIN = {"flat-tail": "with a flat tail", "capacity": "within capacity"}
_NAMED_RIVALS = 3


def fleet_answers(summary: Summary, hosts: Mapping[str, HostFigures]) -> list[Answer]:
    """Returns an answer for each ranking of these hosts."""
    answers = []
    for ranking in summary.all_of(FleetRanking):
        own = [fleet for fleet in summary.all_of(Fleet) if ranking.holds(fleet)]
        if ranking.host in hosts and own:
            answers.append(_answer(own, hosts, ranking))
        elif ranking.host in hosts:
            subject, why = _subject(ranking, hosts), not_ranked_lines(ranking.not_ranked)
            answers.append(Answer(subject, "No density qualifies for a fleet.", why))
    return answers


def _answer(
    fleets: Sequence[Fleet], hosts: Mapping[str, HostFigures], ranking: FleetRanking
) -> Answer:
    lead = f"{counted(fleets[0].rollouts, 'rollout')} at once"
    within = within_limits(fleets)
    plain = min(within or fleets, key=lambda f: (f.usd_per_hour is None, f.usd_per_hour, f.hosts))
    best = ranking.fleets[0] if ranking.fleets else None
    if best and best.training_usd_per_hour:
        headline, *sentences = _verdict(lead, ranking)
        sentences += [f"By the price of hosts alone, choose {_bought(plain)}"] * bool(within)
    else:
        headline, sentences = f"{lead}: {_bought(plain)}", []
        if best and (best.usd_per_hour or 0) < (plain.usd_per_hour or 0):
            sentences.append(
                f"The cheapest hosts are {_hosts_of(best)}: {dollars(best.usd_per_hour)} an hour, "
                f"at a stretch of {interval(best.stretch)}. "
                f"`recommend --density {best.density}` writes that fleet."
            )
        if best:
            sentences.append("Give --gpu-usd-per-hour to rank fleets by the cost of training.")
    if (named := best if best and best.training_usd_per_hour else plain).groups_hit:
        sentences.append(
            f"A failure hits {percent(named.groups_hit)} of its groups, and wastes them."
        )
    if unsettled := ", ".join(fleet.host for fleet in within if fleet.at_most):
        sentences.append(f"The wall is not settled on {unsettled}, so fewer of those may do.")
    sentences += [*break_even_sentences(ranking), *not_ranked_lines(ranking.not_ranked)]
    blocks = _table(fleets), Text(_assumption(ranking, plain), "quiet"), break_even_chart(ranking)
    return Answer(
        _subject(fleets[0], hosts), headline, sentences, blocks=list(filter(None, blocks))
    )


def _subject(named: FleetRanking | Fleet, hosts: Mapping[str, HostFigures]) -> str:
    return f"A fleet for {workload_label(named)}{sandbox_caveats(hosts[named.host])}"


def _bought(fleet: Fleet) -> str:
    cost = f"{dollars(fleet.usd_per_hour)} an hour" if fleet.usd_per_hour else "price unknown"
    stretch = f", at a stretch of {interval(fleet.stretch)}" * bool(fleet.stretch.value)
    return (
        f"{'at most ' * fleet.at_most}{counted(fleet.hosts, f'{fleet.host_type} host')} "
        f"{_WITHIN.get(fleet.goal, 'without a flat tail')}, {cost}{stretch}."
    )


def _hosts_of(fleet: PricedFleet) -> str:
    return f"{fleet.hosts:,} of {fleet_name(fleet)}"


def _verdict(lead: str, ranking: FleetRanking) -> Iterator[str]:
    """Yields the headline, and then the sentences below it."""
    best, rivals = ranking.fleets[0], within_noise(ranking.fleets)
    others = [fleet for fleet in ranking.fleets if fleet.host_type != best.host_type]
    if ranking.clear_winner or (ranking.clear_host_type and others):
        cost = dollars(best.training_usd_per_hour)
        yield f"{lead}: {best.host_type} wins, at {cost} for an hour's training."
    else:
        yield f"{lead}: there is no clear winner."
    yield (
        f"The lowest estimate is {_hosts_of(best)}: {_training(best)} for an hour's training, at a "
        f"stretch of {interval(best.stretch)}. The hosts cost {dollars(best.usd_per_hour)} an hour."
    )
    if best.training_high is None:
        yield f"An interval needs {LEAST_REPEATS} repeats."
    elif rivals:
        rivals.sort(key=lambda fleet: fleet.host_type == best.host_type)
        named = "; ".join(f"{fleet_name(f)}, {_training(f)}" for f in rivals[:_NAMED_RIVALS])
        more = f"; and {len(rivals) - _NAMED_RIVALS} more" * (len(rivals) > _NAMED_RIVALS)
        yield f"Within noise of that: {named}{more}."
    if ranking.clear_host_type and others:
        cheaper = (others[0].usd_per_hour or 0) < (best.usd_per_hour or 0)
        though = f", though its hosts cost only {dollars(others[0].usd_per_hour)}" * cheaper
        yield f"The next type is {fleet_name(others[0])}: {_training(others[0])}{though}."


def _training(fleet: PricedFleet) -> str:
    if fleet.training_usd_per_hour is None:
        return "-"
    low, high = dollars(fleet.training_low), dollars(fleet.training_high)
    return dollars(fleet.training_usd_per_hour) + f" ({low}-{high[1:]})" * (low != high)


def _table(fleets: Sequence[Fleet]) -> Table:
    """Returns the table of fleets. The cost that they are ranked by comes first, so that it shows
    on a narrow screen."""
    with_gpus = any(fleet.idle_gpu_usd_per_hour is not None for fleet in fleets)
    goals: dict[tuple[str, ...], list[str]] = {}
    for fleet in sorted(fleets, key=lambda each: each.training_usd_per_hour or math.inf):
        row = (
            fleet.host,
            *[_training(fleet)] * with_gpus,
            *(f"{fleet.hosts:,}", str(fleet.per_host), dollars(fleet.usd_per_hour)),
            f"{fleet.stretch.value:.2f}" if fleet.stretch.value else "-",
            *[dollars(fleet.idle_gpu_usd_per_hour)] * with_gpus,
            fleet.config + f" SMT {fleet.smt}" * bool(fleet.smt),
        )
        goals.setdefault(row, []).append(fleet.goal)
    headings = ["host", *["an hour's\ntraining (95%)"] * with_gpus, "hosts", "per\nhost"]
    headings += ["hosts,\n$/hour", "stretch", *["idle GPUs,\n$/hour"] * with_gpus, "config", "goal"]
    rows = [(*row, ", ".join(met)) for row, met in goals.items()]
    return Table(headings, rows, left=(0, len(headings) - 2, len(headings) - 1))


def _assumption(ranking: FleetRanking, fleet: Fleet) -> str:
    projection = "GPU costs are a projection, for a trainer that waits for whole groups"
    if ranking.step_measured:
        return f"Stretch is the measured time of a whole group, over the least. {projection}."
    stretch = f"Stretch is the slowest of {fleet.group}, over that on the fastest uncrowded host."
    if fleet.sandbox_share < 1:
        return f"{stretch} {projection}; sandboxes take {fleet.sandbox_share:.0%} of a step there."
    return f"{stretch} {projection}. A step is taken as all sandbox time; see --sandbox-share."
