"""Makes the tables and charts of one workload, host and placement. Each row is one load."""

from collections.abc import Sequence

from runner.analysis.episodes.figures import EpisodeCell
from runner.analysis.episodes.formulas import CAPACITY_LIMIT, INFERENCE_SPEEDUPS
from runner.report.document import Chart, Mark, Series, Table, Text
from runner.report.series import percentile
from runner.report.wording import fine_percent, interval, number, percent

PARTS = {
    "startup_ms": "start-up",
    "commands_ms": "commands",
    "model_wait_ms": "model wait",
    "verifier_ms": "verifier",
    "other_ms": "other",
}


def load_name(cell: EpisodeCell) -> str:
    return "alone" if cell.density == 1 else f"{cell.group}+{cell.background}"


def seconds(ms: float | None) -> str:
    return "-" if ms is None else number(round(ms / 1000, 3) + 0)


def time_table(cells: Sequence[EpisodeCell]) -> Table:
    rows = [
        (
            load_name(cell),
            *(seconds(getattr(cell.split, key, None)) for key in PARTS),
            seconds(cell.mean_ms),
            percentile(cell.p95_ms, 0.95, cell, 1000),
            fine_percent(cell.group_wait),
        )
        for cell in cells
    ]
    parts = (name.replace(" ", "\n") for name in PARTS.values())
    caption = "Times are the seconds of an episode. A load is the group plus the background."
    if len({seconds(cell.split.model_wait_ms) for cell in cells if cell.split}) > 1:
        caption += " The lone episode has the model waits of a group's first member only."
    return Table(("load", *parts, "mean", "p95", "group\nwait"), rows, caption=caption)


def slowdown_table(cells: Sequence[EpisodeCell]) -> Table:
    rows: list[Sequence[str | Text]] = [
        (
            load_name(cell),
            number(cell.background_running) if cell.background else "-",
            interval(cell.slowdown),
            number(cell.verifier_slowdown.value),
            number(cell.startup_slowdown.value),
            _against_reference(cell),
            number(cell.throughput_per_s),
        )
        for cell in cells
    ]
    headings = "load", "background\nrunning", "commands (95%)", "verifier", "start-up"
    return Table(
        (*headings, "p95 over\nreference", "done\nper s"),
        rows,
        caption="Slowdown is the time under load over the same task's time alone.",
    )


def _against_reference(cell: EpisodeCell) -> str | Text:
    if cell.within_capacity is None:
        return "-"
    return Text(
        number(cell.p95_over_reference, "failed"), "good" if cell.within_capacity else "bad"
    )


def reward_table(cells: Sequence[EpisodeCell]) -> Table:
    rows = [
        (
            load_name(cell),
            str(cell.samples),
            str(cell.failures),
            percent(cell.groups_hit),
            number(cell.mean_reward),
            *(
                "-" if count is None else Text(str(count), "bad" if count else "plain")
                for count in (cell.flipped_rewards, cell.timeouts_only_under_load)
            ),
            f"{cell.background_failures}/{cell.background_episodes}" if cell.background else "-",
        )
        for cell in cells
    ]
    headings = "load", "episodes", "failed", "groups\nhit", "mean\nreward", "rewards\nflipped"
    return Table(
        (*headings, "timed out\nunder load", "background\nfailed"),
        rows,
        caption="Only what never happened alone counts as flipped or timed out.",
    )


def projection_table(cells: Sequence[EpisodeCell]) -> Table | None:
    found = [cell.projections for cell in cells]
    columns: dict[str, list[str]] = {}
    captions = ["Projections, not measurements, follow."]
    if any(each.episode_ms_by_speedup for each in found):
        for speedup in INFERENCE_SPEEDUPS:
            times = [seconds(each.episode_ms_by_speedup.get(str(speedup))) for each in found]
            columns[f"episode s, model\n{speedup}x faster"] = times
        columns["KV cache held\nby tool waits"] = [
            fine_percent(each.kv_cache_held) for each in found
        ]
    if any(each.context_assumed for each in found):
        captions.append("Context is taken to grow evenly from turn to turn.")
    if step_s := next((each.step_time_s for each in found if each.step_time_s), None):
        lags = [f"{number(each.sample_lag)} / {number(each.sample_lag_p95)}" for each in found]
        columns["sample lag\nmean / p95"] = lags
        captions.append(f"Lag is in training steps of {step_s:g} s.")
    if not columns:
        return None
    return Table.of({"load": map(load_name, cells), **columns}, caption=" ".join(captions))


def split_chart(cells: Sequence[EpisodeCell]) -> Chart:
    loads = list(map(load_name, cells))
    series = [
        Series(name, loads, [getattr(c.split, key) / 1000 if c.split else None for c in cells])
        for key, name in PARTS.items()
    ]
    return Chart("Where an episode's time goes", "group + background", "seconds", series, "stacked")


def slowdown_chart(cells: Sequence[EpisodeCell]) -> Chart:
    loads, ratios = [cell.density for cell in cells], [cell.slowdown for cell in cells]
    values, lows, highs = zip(*((each.value, each.low, each.high) for each in ratios), strict=True)
    series = [
        Series("commands, over alone", loads, values, lows, highs),
        Series(
            "p95, over the reference", loads, [c.p95_over_reference for c in cells], dashed=True
        ),
    ]
    limit = Mark("y", CAPACITY_LIMIT, "capacity limit")
    return Chart("Slowdown", "episodes at once", "times as long", series, marks=[limit])
