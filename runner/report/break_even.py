"""Shows the GPU price at which the best fleet changes, in words and in a chart."""

from collections.abc import Iterator, Sequence

import numpy as np

from runner.analysis.fleet import PricedFleet
from runner.analysis.fleet_ranking import BreakEven, FleetRanking
from runner.report.document import Chart, Mark, Series
from runner.report.wording import dollars

_MOST_CHANGES = 3


def fleet_name(fleet: PricedFleet) -> str:
    smt = f", SMT {fleet.smt}" * bool(fleet.smt)
    return f"{fleet.host} at {fleet.per_host} a host (placement {fleet.config}{smt})"


def break_even_sentences(ranking: FleetRanking) -> Iterator[str]:
    changes, several = _changes(ranking), _has_several_types(ranking)
    for change in changes:
        below, above = (
            f.host_type if several else fleet_name(f) for f in (change.below, change.above)
        )
        price = dollars(change.gpu_usd_per_hour)
        if change.low is None or change.high is None:
            yield (
                f"{above} would overtake {below} with GPUs over about {price} an hour, but it was "
                "not shown to be faster."
            )
        else:
            low, high = dollars(change.low), dollars(change.high)
            yield (
                f"The winner changes with GPUs at {price} an hour"
                f"{f' ({low} to {high})' * (low != high)}: {below} below that, {above} above."
            )
    if several and not changes:
        best = min(ranking.fleets, key=lambda fleet: fleet.training_usd(0))
        yield f"{best.host_type} has the lowest estimate at every GPU price."


def break_even_chart(ranking: FleetRanking) -> Chart | None:
    changes, several = _changes(ranking), _has_several_types(ranking)
    if not (several or changes):
        return None
    lines: dict[str, list[PricedFleet]] = {}
    for fleet in ranking.fleets if several else (f for c in changes for f in (c.below, c.above)):
        lines.setdefault(fleet.host_type if several else fleet_name(fleet), []).append(fleet)
    marks = [Mark("x", c.gpu_usd_per_hour, dollars(c.gpu_usd_per_hour)) for c in changes]
    given = [ranking.gpu_usd_per_hour] if ranking.gpu_usd_per_hour else []
    shown = [*(mark.value for mark in marks), *given] or [ranking.fleets[0].training_usd(0)]
    prices = sorted({*np.geomspace(min(shown) / 20, max(shown) * 20, 80).tolist(), *shown})
    least = [_least(ranking.fleets, price) for price in prices]
    series = [
        Series(
            name,
            prices,
            [100 * (_least(own, x) / y - 1) for x, y in zip(prices, least, strict=True)],
        )
        for name, own in lines.items()
    ]
    marks += [Mark("x", price, "yours", inside=True) for price in given]
    return Chart(
        "Which fleet wins at each GPU price",
        "all the GPUs, $ an hour",
        "% over the best fleet's cost",
        series,
        "curves",
        log_x=True,
        y_includes=(0, 10),
        marks=marks,
        caption="The lines compare the cost of an hour's training, and the one at zero wins."
        + " Each type is at its best placement and density for that price." * several,
    )


def _least(fleets: Sequence[PricedFleet], gpu_usd_per_hour: float) -> float:
    return min(fleet.training_usd(gpu_usd_per_hour) for fleet in fleets)


def _has_several_types(ranking: FleetRanking) -> bool:
    return len({fleet.host_type for fleet in ranking.fleets}) > 1


def _changes(ranking: FleetRanking) -> list[BreakEven]:
    """Returns the changes of host type, or with one type, the clear changes of density."""
    changes = [
        each
        for each in ranking.break_evens
        if each.gpu_usd_per_hour
        and (
            each.below.host_type != each.above.host_type
            if _has_several_types(ranking)
            else each.high
        )
    ]
    given = ranking.gpu_usd_per_hour
    nearest = sorted(changes, key=lambda c: abs(np.log(c.gpu_usd_per_hour / given)) if given else 0)
    return [each for each in changes if each in nearest[:_MOST_CHANGES]]
