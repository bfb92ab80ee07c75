"""Files that once gave a plausible wrong answer. Their right results are model-labelled."""

import json
import shutil
from pathlib import Path

import pytest

from runner.app.reports import summarise
from runner.importers.prices import given_prices
from runner.importers.results import import_results
from runner.model.errors import BadInput
from runner.store.directory import RunDirectory
from tests.support import call

CASES = Path(__file__).parent / "cases"
TYPE = "m8i.metal-48xl"


def run_of(path):
    return import_results([CASES / path], TYPE, None, print)


def cells_of(path):
    return {cell.density: cell for cell in summarise([run_of(path)]).cells}


def changed(drop=lambda row: False, outcome=None, with_json=True):
    """The dead-cell case, less some rows, and with other words on repeat 1 of density 8."""
    folder = shutil.copytree(CASES / "labsweep-dead-cell", Path("case")).resolve()
    [samples], [results] = folder.glob("*.csv"), folder.glob("*.json")
    header, *rows = samples.read_text().splitlines(keepends=True)
    named = ((row, dict(zip(header.split(","), row.split(","), strict=True))) for row in rows)
    kept = (row for row, at in named if (at["density"], at["repeat"]) != ("8", "1") or not drop(at))
    samples.write_text(header + "".join(kept))
    document = json.loads(results.read_text())
    document["cells"][4] |= outcome or {}
    results.write_text(json.dumps(document)) if with_json else results.unlink()
    return folder


def test_a_cell_in_which_no_microvm_started_is_the_wall():
    summary = summarise([run_of("labsweep-dead-cell")])

    dead = summary.cells[-1]
    assert (dead.density, dead.verdict, dead.failures, dead.samples) == (16, "wall", 336, 336)
    assert dead.failure_reasons["sandbox-not-started"].example == "no microVMs became ready"
    assert dead.inflation.value is None
    assert (summary.recommendations[0].density, summary.recommendations[0].wall_density) == (8, 16)


def test_microvms_that_all_stop_answering_fail_their_later_rounds():
    cell = cells_of("labsweep-all-stop")[8]

    assert (cell.verdict, cell.failure_reasons["sandbox-died"].count) == ("wall", 120)


LAUNCH = ["launch vm6: timed out", "launch vm7: timed out"]


@pytest.mark.parametrize(
    ("drop", "outcome", "verdict", "failed"),
    [
        (lambda _: True, {"launched": 0, "errors": LAUNCH}, "wall", {"sandbox-not-started": 56}),
        (lambda _: True, {"errors": ["workload vm0 round 0: EOF"]}, "wall", {"sandbox-died": 56}),
        (
            lambda row: row["vm_index"] in "67",
            {"launched": 6, "errors": LAUNCH},
            "wall",
            {"sandbox-not-started": 14},
        ),
        (
            lambda _: True,
            {"launched": 0, "errors": ["cgroup setup: busy"]},
            None,
            {"sandbox-not-started": 56},
        ),
        (lambda _: True, {"errors": ["cancelled before measurement"]}, "inconclusive", {}),
        (lambda _: True, None, "wall", {"sandbox-not-started": 56}),
        (lambda row: row["round"] in "67", None, "wall", {"sandbox-died": 16}),
    ],
)
def test_one_bad_repeat_is_never_ok(drop, outcome, verdict, failed):
    cell = cells_of(changed(drop, outcome, with_json=bool(outcome)))[8]

    assert cell.verdict == verdict
    assert {reason: each.count for reason, each in cell.failure_reasons.items()} == failed


def test_rows_that_the_json_counts_must_be_there():
    with pytest.raises(BadInput, match=r"56 rows of repeat 1 of A at 8, .* counts 64"):
        run_of(changed(lambda row: row["round"] == "7"))


def test_two_episodes_are_two_workloads():
    cells = summarise([run_of("labsweep-two-episodes")]).cells

    found = {(cell.params["instance"], round(cell.p50_ms), cell.repeats) for cell in cells}
    assert found == {("shop-1", 10, 3), ("blog-2", 50, 3)}


@pytest.mark.parametrize(
    ("path", "named"),
    [
        ("samples-points.csv", r"line 2: duration_us 8\.659 can be read in two ways"),
        ("samples-cut.csv", "line 145: it ends before exit_code"),
        ("cut-sidecar", r"sweep-a\.json is damaged"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused(path, named):
    with pytest.raises(BadInput, match=named):
        run_of(path)


def test_a_copy_saved_by_a_spreadsheet_counts_once():
    assert cells_of("csv-and-copy") == cells_of("samples-a.csv")


def test_of_a_file_and_its_copy_the_one_with_the_json_is_kept():
    folder = changed()
    header, *rows = next(folder.glob("*.csv")).read_text().replace(",", ";").splitlines()
    (folder / "samples (sorted).csv").write_text("\n".join([header, *sorted(rows)]))

    assert summarise([run_of(folder)]).cells == summarise([run_of("labsweep-dead-cell")]).cells


def test_an_import_that_loses_its_baseline_is_partial():
    directory = RunDirectory.create_from(Path("run"), run_of("samples-a.csv"))
    lost = sorted(map(str, Path("run").rglob("*-d2-*")))
    for path in lost:
        Path(path).unlink()

    summary = summarise([directory.read()])

    assert (summary.complete, sorted(summary.missing)) == (False, lost)
    assert {each.density for each in summary.recommendations} == {None}
    assert "Import it again" in call("sweep", "--resume", "run", expect=2).stderr


@pytest.mark.parametrize("name", ["prices-other-na.csv", "prices-other-twice.csv"])
def test_the_prices_of_other_types_are_not_read(name):
    assert given_prices([], CASES / name, [run_of("samples-a.csv")]) == {TYPE: 3.85}
