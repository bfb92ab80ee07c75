"""An answer says when it is only a bound, or rests on something doubtful."""

from runner.model.catalogue import metal_types
from runner.report.markdown import as_markdown
from runner.report.task_check import check_document
from tests.parts import steady
from tests.report.runs import CURVE, curve, host, run_of
from tests.report.test_report import words_of

PRICED = {"usd_per_hour": 1, "backend": "firecracker"}


def test_a_host_whose_wall_is_not_settled_is_not_written_off():
    hurried = host("fast", curve(scale=0.5, wobble=(1, 1.01)), **PRICED)
    words = words_of(run_of(host("slow", **PRICED), hurried), rollouts=1000)
    assert "slow is cheapest with a flat tail so far" in words
    assert "not settled on fast, which may yet cost less" in words
    assert "not settled on fast, so fewer of those may do" in words
    assert "at most 1,000 fast hosts" in words_of(run_of(hurried), rollouts=1000)

    settled = host("fast", curve(scale=0.5), **PRICED)
    assert "not settled" not in words_of(run_of(host("slow", **PRICED), settled), rollouts=1000)


def test_process_sandboxes_are_not_ranked_against_microvms():
    laptop = host("laptop", curve(scale=0.5), usd_per_hour=1, backend="process")
    words = words_of(run_of(host("metal", **PRICED), laptop), rollouts=1000)
    assert "is cheapest with" not in words
    assert "A fleet for spin, process sandboxes" in words


def test_the_cheapest_density_owns_up_to_its_failures_and_its_fleet_makes_up_for_them():
    half = {(number, seat) for number in range(8) for seat in range(16)}
    run = run_of(host(parts=curve() + steady(32, [100] * 5, failed=half)))
    words = words_of(run, rollouts=1000)
    assert "Cheapest is 32 sandboxes" in words and "50% of its samples failed" in words
    assert "| test | 63 | 32 | unknown | 1.00 |" in words


def test_a_placement_that_is_flat_further_but_slower_is_named():
    slow = curve(dict.fromkeys(CURVE, 300), config="E")
    words = words_of(run_of(host(parts=curve() + slow)))
    assert "8 sandboxes fit" in words and "is flat up to 16 against its own baseline" in words


def test_a_crowded_imported_baseline_is_not_said_to_fit():
    run = run_of(host(parts=curve({12: 100, 16: 200})), imported_from="labsweep")
    words = words_of(run)
    assert "No density was shown to have a flat tail" in words and "1.50 per vCPU" in words


def test_nested_hosts_are_labelled_and_not_ranked_against_metal():
    trial = host("trial", curve(scale=0.5), instance_type="m8i.2xlarge", backend="firecracker")
    metal = host("metal", instance_type="m8i.metal-48xl", backend="firecracker")
    words = words_of(run_of(metal, trial), rollouts=1000)
    assert "is cheapest with" not in words
    assert "A fleet for spin, NESTED" in words and "nested in a virtual machine" in words


def test_a_caption_explains_only_the_columns_that_are_shown():
    words = words_of(run_of(host()))
    assert "Amp is the slowest" in words and "PSS" not in words and "own clock" not in words


def test_a_warning_ends_as_a_sentence_and_names_its_cells():
    assert "raise --time-allowance (in A/1)." in words_of(run_of(host()))


def test_the_command_that_measures_again_names_a_service_and_no_ssh_host():
    url = "http://127.0.0.1:49900"
    words = words_of(run_of(host("127.0.0.1", backend="e2b"), service=url, command="true"))
    command = words[words.rindex("tailwall sweep") :]
    assert f"--service {url}" in command and "--ssh" not in command
    assert "placement A" not in words


def test_the_forecast_shows_a_few_types_and_says_where_the_others_are():
    keys = "cpu", "memory", "memory_by_peaks", "seconds_to_measure", "usd_to_measure"
    types = [dict.fromkeys(keys, 100) | {"instance_type": name} for name in metal_types()]
    forecast = {"think_time": "recorded", "instance_types": types}
    checked = {"episodes": [], "tasks_left_out": [], "backend": "process", "forecast": forecast}
    words = as_markdown(check_document(checked))
    assert words.count("metal") == 6 and f"--json has all {len(types)} instance types" in words
