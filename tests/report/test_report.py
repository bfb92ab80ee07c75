import json
import shlex

import pytest

from runner.analysis.summary import host_results
from runner.app.reports import compose, summarise
from runner.report.html import as_html
from runner.report.markdown import as_markdown
from tests.report.runs import curve, host, run_of, stored
from tests.support import tailwall, tailwall_json


def document_of(*runs, prices=None, **settings):
    return compose(summarise(runs, settings, prices), host_results(runs, settings, prices or {}))


def words_of(*runs, **settings):
    return as_markdown(document_of(*runs, **settings)).replace("\\", "")


@pytest.mark.parametrize(
    ("crowded", "binds", "because"),
    [
        ({"cpu_ms": 100, "wait_ms": 100}, "CPU", "queue for a CPU"),
        ({"cpu_ms": 200, "wait_ms": 0}, "CPU", "takes more CPU time"),
        ({"cpu_ms": 100, "wait_ms": 0}, "not CPU", "suspect the disk or a lock"),
    ],
)
def test_the_answer_says_what_binds(crowded, binds, because):
    calm = {"cpu_ms": 100, "wait_ms": 0, "wait_complete": True}
    parts = curve({1: 100, 8: 104}, columns=calm) + curve({16: 200}, columns=calm | crowded)

    [answer] = document_of(run_of(host(parts=parts))).answers

    assert answer.headline.startswith("8 sandboxes fit")
    assert (binds, "what binds") in answer.stats
    assert because in answer.sentences[0]
    assert "a step at 8 waits at most 5.2% longer" in answer.sentences[1]


def test_hosts_are_ranked_by_cost_and_an_unpriced_one_is_left_out_by_name():
    hosts = host("dear", usd_per_hour=4), host("slow", curve(scale=2), usd_per_hour=1), host("mine")

    [overall] = document_of(run_of(*hosts)).conclusions

    # 8 samples in 208 ms, at a dollar an hour.
    assert overall.headline.startswith("slow is cheapest with a flat tail: $7.22 per million")
    assert "mine" in overall.sentences[0]
    assert overall.blocks[0].rows[2][-3:] == ("unknown",) * 3


def test_failures_are_counted_by_reason_and_spoil_no_chart():
    every = {(number, seat) for number in range(8) for seat in range(16)}
    run = run_of(host(parts=curve({1: 100, 8: 100}) + curve({16: 5}, failed=every)))

    assert "| timeout | 640 | A/16 |" in words_of(run)
    assert "NaN" not in as_html(document_of(run)).partition("<script>")[0]


def test_a_run_without_samples_still_gets_a_page():
    page = as_html(document_of(run_of(host(parts=[], state="interrupted"))))

    assert "This run is partial" in page
    assert "<script" not in page


def test_emulated_and_process_figures_are_labelled_before_the_answer():
    opening = words_of(run_of(host(emulated=True, backend="process"))).partition("\n## ")[0]

    assert "say nothing of real hardware" in opening
    assert "not microVMs" in opening


def test_the_published_curve_is_shown_only_when_asked_and_as_theirs(shared_data):
    rows = (shared_data / "published" / "density.csv").read_text().split()[1:]
    theirs = [line.split(",") for line in rows]

    assert "published by AWS" not in words_of(run_of(host()))
    chart = document_of(run_of(host()), aws_curve=True).sections[1].blocks[-1]
    assert chart.series[1].y == pytest.approx([int(row[7]) / int(row[6]) for row in theirs])
    assert chart.series[1].x[4] == pytest.approx(1.41, abs=0.005)


def test_markdown_keeps_users_text_as_text():
    name = "a|b <i>x</i> [y](http://z) @team\n# `q`"

    text = as_markdown(document_of(run_of(host(name), command="echo ```; id")))

    assert r"a\|b &lt;i&gt;x&lt;/i&gt; \[y\](http\://z) \@team \# \`q\`" in text
    prose, command, _ = text.split("````")
    assert "<i>" not in prose
    assert "echo ```; id" in command


def test_a_damaged_part_is_named_and_the_rest_are_read(tmp_path):
    run = stored(tmp_path / "run")
    victim = next(run.glob("hosts/test/parts/*-d8-r0.parquet"))
    victim.write_bytes(victim.read_bytes()[:-40])

    summary = tailwall_json("report", run, "--markdown", "report.md")

    assert not summary["complete"]
    assert [cell["repeats"] for cell in summary["cells"]] == [5, 5, 4, 5]
    text = (tmp_path / "report.md").read_text()
    assert victim.name in text
    assert "This run is partial" in text


def test_a_newer_format_is_refused_by_name(tmp_path):
    file = stored(tmp_path / "run") / "run.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 7}))

    assert "format 7" in tailwall("report", file.parent, expect=2).stderr


def test_report_makes_a_missing_page_and_leaves_one_that_is_there(tmp_path):
    run = stored(tmp_path / "run")

    tailwall("report", run)
    page = (run / "report.html").read_text()
    printed = tailwall("report", run, "--max-inflation", "3", "--markdown", "-").stdout

    assert "8 sandboxes fit" in page
    assert printed.startswith("# Sandbox capacity report")
    assert "16 sandboxes fit" in printed
    assert (run / "report.html").read_text() == page


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--html", "run/run.json"], "part of the run itself"),
        (["--html", "run"], "not a plain file"),
        (["--json", "--markdown", "-"], "Stdout"),
    ],
)
def test_an_output_that_would_destroy_something_is_refused(tmp_path, flags, named):
    run = stored(tmp_path / "run")

    assert named in tailwall("report", run, *flags, expect=2).stderr


def test_a_measured_run_has_a_page_whose_command_measures_the_same(tmp_path):
    flags = "--local --backend process --densities 1,2 --rounds 1 --repeats 1 --timeout 30"
    tailwall("sweep", *flags.split(), "--command", "test 'a b' != \"$HOME\"", "--out", "first")
    assert "This command measures first again" in (tmp_path / "first" / "report.html").read_text()
    command = tailwall("report", "first", "--markdown", "-").stdout.split("```")[-2]

    tailwall(*shlex.split(command)[1:], "--out", "second")

    first, second = (
        json.loads((tmp_path / n / "run.json").read_text()) for n in ("first", "second")
    )
    assert second["spec"] == first["spec"] | {"seed": first["seed"]}
