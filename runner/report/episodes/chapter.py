"""Writes the answers and sections for each workload, host and placement."""

from collections.abc import Iterator, Sequence

from runner.analysis.cheapest import cheapest
from runner.analysis.episodes.figures import Capacity, EpisodeCell, HostComparison
from runner.analysis.episodes.formulas import CAPACITY_LIMIT
from runner.analysis.figures import Summary
from runner.analysis.findings import HostResults
from runner.report.document import Answer, Chapter, Section, Stat
from runner.report.episodes import tables
from runner.report.episodes.hosts import compared
from runner.report.fleet import fleet_answers
from runner.report.series import by_series, introduced, remarks, series_key, series_title
from runner.report.wording import counted, dollars, interval, percent, printable

_NAMED_TASKS = 5


def episodes_chapter(summary: Summary, hosts: Sequence[HostResults]) -> Chapter:
    by_name = {each.host.name: each.host for each in hosts}
    capacities = {series_key(each): each for each in summary.all_of(Capacity)}
    answers, sections, conclusions = [], [], fleet_answers(summary, by_name)
    for cells in by_series(summary.all_of(EpisodeCell)):
        host = by_name[cells[0].host]
        title = f"Episode groups: {series_title(cells[0], host)}"
        if not host.did_not_run(cells[0]):
            answers.append(_answer(title, cells, capacities[series_key(cells[0])]))
        blocks = introduced(
            tables.split_chart(cells),
            tables.time_table(cells),
            tables.slowdown_chart(cells),
            tables.slowdown_table(cells),
            tables.reward_table(cells),
            tables.projection_table(cells),
            *remarks(cells, host, tables.load_name),
        )
        sections.append(Section(title, blocks))
    for rows in by_series(summary.all_of(HostComparison)):
        conclusion, section = compared(rows, by_name)
        conclusions.append(conclusion)
        sections.append(section)
    return Chapter(answers, sections, conclusions)


def _answer(title: str, cells: Sequence[EpisodeCell], capacity: Capacity) -> Answer:
    top = cells[-1]
    stats = [Stat(str(capacity.episodes), "episodes at once, at least")] * bool(capacity.episodes)
    if top.group_wait is not None:
        stats.append(Stat(f"{top.group_wait:.0%}", f"group wait at {tables.load_name(top)}"))
    sentences = [
        *_what_grew(cells, capacity),
        *_under_load(top),
        *_groups_hit(cells),
        *_rewards(cells),
        *_cheapest(cells),
    ]
    return Answer(title, _capacity_headline(capacity, cells), sentences, stats)


def _capacity_headline(capacity: Capacity, cells: Sequence[EpisodeCell]) -> str:
    where = "" if capacity.reference == capacity.host else f" on {capacity.reference}"
    rule = f"p95 within {CAPACITY_LIMIT}x of the time alone{where}"
    if capacity.below == 1:
        return (
            f"There is no capacity: even alone, an episode takes over {CAPACITY_LIMIT}x its "
            f"time{where}."
        )
    if capacity.below:
        least = f"at least {capacity.episodes} and " if capacity.episodes else ""
        return f"Capacity is {least}under {capacity.below} episodes at once ({rule})."
    if capacity.episodes and capacity.episodes > 1:
        untried = "; no higher load was tried" * (capacity.episodes == cells[-1].density)
        return f"Capacity is at least {capacity.episodes} episodes at once ({rule}){untried}."
    return "Capacity is unknown: it needs 20 episodes at a load, and the same tasks run alone."


def _what_grew(cells: Sequence[EpisodeCell], capacity: Capacity) -> Iterator[str]:
    alone = next((cell.split for cell in cells if cell.density == 1), None)
    past = next((cell for cell in cells if cell.density == capacity.below != 1), None)
    if alone and past and past.split:
        parts = [key for key in tables.PARTS if key != "model_wait_ms"]
        growth = {key: getattr(past.split, key) - getattr(alone, key) for key in parts}
        most = max(parts, key=growth.__getitem__)
        if growth[most] > 0:
            yield (
                f"What grew most at {tables.load_name(past)} is {tables.PARTS[most]}, "
                f"by {tables.seconds(growth[most])} s."
            )


def _under_load(cell: EpisodeCell) -> Iterator[str]:
    if cell.density == 1 or cell.slowdown.value is None:
        return
    yield (
        f"With a group of {cell.group} and {cell.background} in the background, commands take "
        f"{interval(cell.slowdown)} times as long as alone."
    )
    if cell.group_wait is not None:
        yield f"A group spends {cell.group_wait:.0%} of its time waiting for its slowest episode."


def _groups_hit(cells: Sequence[EpisodeCell]) -> Iterator[str]:
    if hit := [cell for cell in cells if cell.groups_hit and cell.group > 1]:
        where = ", ".join(f"{percent(c.groups_hit)} at {tables.load_name(c)}" for c in hit)
        yield f"One failed rollout wastes its group. Groups hit: {where}."


def _rewards(cells: Sequence[EpisodeCell]) -> Iterator[str]:
    flipped = sum(cell.flipped_rewards or 0 for cell in cells)
    late = sum(cell.timeouts_only_under_load or 0 for cell in cells)
    if flipped or late:
        first = next(c for c in cells if c.flipped_rewards or c.timeouts_only_under_load)
        hurt = _named({task for cell in cells for task in cell.tasks_hurt_by_load})
        yield (
            f"Only under load, first at {tables.load_name(first)}, "
            f"{counted(flipped, 'reward')} flipped and {counted(late, 'episode')} timed out{hurt}."
        )
    elif any(cell.flipped_rewards == 0 for cell in cells) and not cells[0].tasks_flaky_alone:
        yield "Load flipped no reward, and made no episode time out."
    if flaky := set(cells[0].tasks_flaky_alone):
        yield f"The outcome varies even alone{_named(flaky)}, so load is not blamed for that."


def _named(tasks: set[str]) -> str:
    names = [printable(task, 60) for task in sorted(tasks) if task]
    more = ", ..." if len(names) > _NAMED_TASKS else ""
    return f" ({', '.join(names[:_NAMED_TASKS])}{more})" if names else ""


def _cheapest(cells: Sequence[EpisodeCell]) -> Iterator[str]:
    if best := cheapest([cell for cell in cells if cell.usd_per_million]):
        cost = dollars(best.usd_per_million)
        yield f"A million episodes cost least at {tables.load_name(best)}: {cost} of host time."
