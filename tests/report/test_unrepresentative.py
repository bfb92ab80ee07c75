"""Work that did not run gets no answer, in any kind of run or form of report."""

from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pytest

from runner.app.reports import summarise
from runner.model.cell import Schedule, Unrepresentative
from runner.store.directory import RunDirectory
from tests.parts import steady
from tests.report.runs import curve, host, run_of, stored
from tests.support import call, call_json

FORMAT_1 = Path(__file__).parent.parent / "stored" / "format-1"
OUTPUT = "sh: 1: pytset: not found"
ADVICE = (
    "flat tail",
    "Cheapest is",
    "Capacity is",
    "highest throughput",
    "median first reply",
    "at once:",
)


def failing(part, failure="exit-status"):
    table = part.samples
    for name, value in (("failure", failure), ("detail", OUTPUT)):
        table = table.set_column(
            table.column_names.index(name), name, pa.array([value] * len(table))
        )
    return replace(part, samples=table)


def broken(kind, cause):
    """A released run whose samples all fail, or whose lone run found that they prove nothing."""
    run = RunDirectory.open(FORMAT_1 / kind).read()
    [held] = run.hosts
    if cause == "all-failed":
        held = replace(held, parts=list(map(failing, held.parts)))
    else:
        job = held.parts[0].info.cell.job
        found = Unrepresentative(job=job, cause=cause, reason="Mend --verify.", output=OUTPUT)
        held = replace(
            held, schedule=held.schedule.model_copy(update={"unrepresentative": (found,)})
        )
    return RunDirectory.create_from(Path("broken"), replace(run, hosts=[held])).path


@pytest.mark.parametrize("cause", ["all-failed", "verifier-not-started"])
@pytest.mark.parametrize("kind", ["sweep", "load", "episodes", "startup"])
def test_it_gets_no_answer_and_the_first_lines_say_why(kind, cause):
    run = broken(kind, cause)
    flags = ["--price", "local=1", *["--rollouts", 64] * (kind in ("sweep", "episodes"))]

    summary = call_json("report", run, *flags, "--markdown", "report.md")
    printed = call("report", run, *flags, "--html", "report.html").stdout

    assert [(w["cause"], w["output"]) for w in summary["unrepresentative"]] == [(cause, OUTPUT)]
    for cell in summary["cells"]:
        assert cell["warnings"][0] == "unrepresentative" and OUTPUT in cell["warnings"][1]
        judged = "verdict", "published_rule", "within_capacity", "usd_per_million"
        assert {cell.get(key) for key in judged} == {None}
    advised = [*summary["recommendations"], *summary.get("episode_capacities", [])]
    counts = "density", "wall_density", "concurrency", "episodes", "below"
    assert not any(each.get(key) for each in advised for key in counts)
    assert not summary.get("fleets")
    assert OUTPUT in printed.splitlines()[1]
    assert OUTPUT in Path("report.md").read_text().splitlines()[4]
    assert OUTPUT in Path("report.html").read_text().partition("</header>")[0]
    assert "No answer" in printed and not any(words in printed for words in ADVICE)
    call("report", run, "--strict", expect=3)


@pytest.mark.parametrize("kind", ["sweep", "load", "episodes", "startup"])
def test_a_sound_run_has_the_key_and_nothing_in_it(kind):
    assert summarise([RunDirectory.open(FORMAT_1 / kind).read()]).unrepresentative == []


@pytest.mark.parametrize(
    ("lone_run_was_judged", "verdict"), [(True, "wall"), (False, None)], ids=["new", "format 1"]
)
def test_time_outs_at_a_crowded_baseline_are_a_wall_if_it_passed_alone(
    lone_run_was_judged, verdict
):
    keys = {"unrepresentative": ()} if lone_run_was_judged else {}
    parts = [failing(part, "timeout") for part in steady(24, [100])]
    held = replace(host(parts=parts), schedule=Schedule(entries=(), allowance_s=0, **keys))

    assert summarise([run_of(held)]).cells[0].verdict == verdict


def test_other_hosts_keep_their_answers():
    run = stored(Path("run"), host("good"), host("bad", list(map(failing, curve()))))

    printed = call("report", run).stdout

    assert printed.count("8 sandboxes fit") == 1
    assert "bad is not ranked here: its work did not run" in printed


def test_no_gate_passes_on_it():
    sound, run = FORMAT_1 / "sweep", broken("sweep", "verifier-not-started")

    for sides in ((sound, run), (run, sound)):
        result = call("compare", *sides, "--fail-above", 100, expect=1)
        assert OUTPUT in result.stdout.splitlines()[1]
        assert "unrepresentative" in result.stderr
    figures = call_json("compare", sound, run)
    assert figures["comparisons"][0]["finding"] == "cannot tell"
    assert figures["unrepresentative"][0]["output"] == OUTPUT
