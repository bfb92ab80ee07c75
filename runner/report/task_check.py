"""Makes the document that `check` prints."""

from collections.abc import Iterator, Mapping
from typing import Any

from runner.model.backends import backend_kind
from runner.report.document import Block, Document, Section, Table, Text
from runner.report.wording import counted, dollars, duration, number

# The lab's default hosts, and one with half and one with twice their memory for each vCPU.
_SHOWN_TYPES = {f"{family}.metal-48xl" for family in ("c8i", "m8a", "m8g", "m8i", "m9g", "r8i")}
_HEADINGS = (
    "Task",
    "Episode",
    "Reward",
    "Expected",
    "Seconds",
    "Peak MiB",
    "Has MiB",
    "Fetched MiB",
    "",
)


def check_document(checked: Mapping[str, Any]) -> Document:
    episodes = checked["episodes"]
    table = Table(_HEADINGS, [_cells(row) for row in episodes], left=(0, 1, 8))
    table = table.without_empty_columns() if episodes else table
    problems: list[Block] = [
        *(
            Text(f"{r['task']}, {r['episode']}: {r['problem']}", "bad")
            for r in episodes
            if r["problem"]
        ),
        *(Text(f"{r['task']}: {r['reason']}", "bad") for r in checked["tasks_left_out"]),
    ]
    tasks = {row["task"] for row in (*episodes, *checked["tasks_left_out"])}
    good = tasks - failed_tasks(checked)
    verdict = f"{len(good)} of {counted(len(tasks), 'task')} did as expected."
    title = f"Each episode alone, in {backend_kind(checked['backend']).label}"
    section = Section(
        title, [table, *_notes(checked), *problems, Text(verdict, "plain" if problems else "good")]
    )
    sections = [section, *([_forecast(checked["forecast"])] if checked["forecast"] else [])]
    return Document(title="Check of tasks", byline="", notices=[], answers=[], sections=sections)


def _forecast(forecast: Mapping[str, Any]) -> Section:
    known = forecast["instance_types"]
    types = [each for each in known if each["instance_type"] in _SHOWN_TYPES]
    columns = {
        "Instance type": [each["instance_type"] for each in types],
        "CPUs\nhold": [_about(each["cpu"]) for each in types],
        "Memory\nholds": [_about(each["memory"]) for each in types],
        "Memory,\nby peaks": [_about(each["memory_by_peaks"]) for each in types],
        "Time to\nmeasure": [duration(each["seconds_to_measure"]) for each in types],
        "Price to\nmeasure": [dollars(each["usd_to_measure"]) for each in types],
    }
    waits = f"It assumes model waits of --think-time {forecast['think_time']}."
    if forecast["think_time"] in (None, "0"):
        waits = "It assumes no model waits, so give --think-time if your rollouts have them."
    blocks: list[Block] = [
        Table.of(columns).without_empty_columns(),
        Text(
            f"This is a forecast, and only `sweep` measures the wall. {waits} The time and the "
            "price are for one host and one placement, with its boot. "
            f"--json has all {len(known)} instance types.",
            "quiet",
        ),
    ]
    return Section("About how many sandboxes would fit, at this machine's speed", blocks)


def _about(count: int | None) -> str:
    return "-" if count is None else f"{float(f'{count:.2g}'):,.0f}"


def _notes(checked: Mapping[str, Any]) -> Iterator[Text]:
    for row in checked["episodes"]:
        name = f"{row['task']}, {row['episode']}"
        if rewards := row["rewards"]:
            listed = ", ".join(f"{key} {value:g}" for key, value in rewards.items())
            counts = "reward" if "reward" in rewards else next(iter(rewards))
            yield Text(f"{name}: the verifier gave {listed}. The one that counts is {counts}.")
        if missed := row["not_recorded"]:
            count = counted(len(missed), "request")
            yield Text(f"{name}: {count} could not be recorded, such as {missed[0]}.", "warning")
        if row["cut_short"]:
            yield Text(f"{name}: its turns were ended at the task's time limit, and then verified.")


def failed_tasks(checked: Mapping[str, Any]) -> set[str]:
    failed = [row for row in checked["episodes"] if row["problem"]]
    return {row["task"] for row in (*failed, *checked["tasks_left_out"])}


def _cells(row: Mapping[str, Any]) -> list[str | Text]:
    rewards = (
        "-" if row[key] is None else f"{row[key]:g}" for key in ("reward", "expected_reward")
    )
    memory = (f"{row[key] or '-'}" for key in ("peak_mib", "mem_mib"))
    verdict = Text("differs", "bad") if row["problem"] else Text("ok", "good")
    figures = (
        number(row["seconds"]),
        *memory,
        number(row["downloads"] and row["downloads"]["bytes"] / 2**20),
    )
    return [row["task"], row["episode"], *rewards, *figures, verdict]
