"""Writes a sweep's answers and sections, for each workload on each host."""

from collections.abc import Sequence

from runner.analysis.cells import paired_with_baselines
from runner.analysis.comparable import HostWork, comparable_groups
from runner.analysis.figures import (
    CellFigures,
    Recommendation,
    Subject,
    Summary,
    by_subject,
    naming,
)
from runner.analysis.findings import HostResults
from runner.analysis.samples import CellSamples
from runner.analysis.support import objections
from runner.model.run import HostRun
from runner.report.document import Answer, Block, Chapter, Section
from runner.report.fleet import fleet_answers
from runner.report.sweep.answer import sweep_answer
from runner.report.sweep.closer_look import (
    core_map,
    distribution_chart,
    repeats_chart,
    slowness_chart,
)
from runner.report.sweep.curves import Curves
from runner.report.sweep.hosts import Outcome, hosts_answer, hosts_chart
from runner.report.sweep.tables import detail_table, failure_table, remarks, verdict_table
from runner.report.sweep.think_time import think_blocks
from runner.report.wording import host_label, not_ranked_lines, workload_label


def sweep_chapter(summary: Summary, hosts: Sequence[HostResults]) -> Chapter:
    results = {each.host.name: each for each in hosts}
    choices = {(each.subject_key, each.goal): each for each in summary.all_of(Recommendation)}
    outcomes = [
        Outcome(
            results[cells[0].host].host,
            cells,
            choices[cells[0].subject_key, "flat-tail"],
            choices[cells[0].subject_key, "cheapest"],
            [cell for cell in summary.skipped if cell.subject_key == cells[0].subject_key],
        )
        for cells in by_subject(summary.all_of(CellFigures))
    ]
    named = {name: each.host for name, each in results.items()}
    found = comparable_groups([HostWork(each.flat, each.host) for each in outcomes])
    ranked = [([outcomes[index] for index in members], others) for members, others in found]
    shared = [alike for alike, _ in ranked if len(alike) > 1]
    overall = fleet_answers(summary, named)
    overall += (hosts_answer(alike, others) for alike, others in ranked if len(alike) > 1)
    if ranked and not shared and not overall and (others := ranked[0][1]):
        subject = f"{workload_label(ranked[0][0][0].flat)} on {ranked[0][0][0].host.name}"
        overall.append(Answer(subject, "No hosts are ranked.", not_ranked_lines(others)))
    sections = []
    if shared:
        charts = list(map(hosts_chart, shared))
        sections.append(Section("Hosts side by side", charts, appendix=True))
    for outcome in outcomes:
        sections += _sections(outcome, results[outcome.host.name])
    against = objections(summary)
    answers = [
        sweep_answer(_title(outcome), outcome, [o for o in against if o.host == outcome.host.name])
        for outcome in outcomes
        if not outcome.host.did_not_run(outcome.flat)
    ]
    return Chapter(answers, sections, overall, _preface(outcomes))


def _preface(outcomes: Sequence[Outcome]) -> str:
    limits = sorted({each.host.criteria.max_inflation - 1 for each in outcomes})
    allowed = " or ".join(f"{100 * limit:.3g}%" for limit in limits)
    return allowed and (
        "A training step waits for its slowest sandbox. The tail is flat while crowding a host "
        f"adds at most {allowed} to that wait, and the wall is where it adds more. A sample is one "
        "run of the workload in one sandbox."
    )


def _title(outcome: Outcome) -> str:
    host = outcome.host
    with_memory = not host.has_processes or "mem_mib" in host.spec
    return f"{workload_label(outcome.flat, with_memory)} on {host_label(host)}"


def _sections(outcome: Outcome, results: HostResults) -> list[Section]:
    host, cells, flat = outcome.host, outcome.cells, outcome.flat
    curves = Curves(cells, flat)
    main: list[Block | None] = [
        curves.inflation(host.criteria.max_inflation),
        curves.latency(),
        verdict_table(cells),
        *think_blocks(cells),
        failure_table(cells),
        *remarks(cells, host),
    ]
    samples = _samples_to_chart(outcome, results.stored)
    crowded = samples[flat.wall_density or max(samples)]
    closer: list[Block | None] = [
        detail_table(cells),
        None if cells[0].steady else curves.amplification(),
        distribution_chart(samples),
        slowness_chart(curves.chosen),
        repeats_chart(curves.chosen),
        curves.beside_published() if results.settings.get("aws_curve") else None,
        core_map(crowded, host.topology),
    ]
    return [
        Section(_title(outcome), list(filter(None, main))),
        Section(
            "A closer look" + f" at placement {curves.chosen_label}" * (not host.is_service),
            list(filter(None, closer)),
            detail=True,
        ),
    ]


def _samples_to_chart(outcome: Outcome, stored: HostRun) -> dict[int, CellSamples]:
    """Returns the chosen placement's samples at both ends, and on each side of the wall."""
    flat, chosen = outcome.flat, outcome.chosen
    wanted = {chosen[0].density, flat.density, flat.wall_density, chosen[-1].density}
    series = flat.subject_key, flat.config, flat.smt
    own = [
        part
        for part in stored.parts
        if (cell := part.info.cell).density in wanted
        if (Subject(**naming(flat.host, cell)).subject_key, cell.config, cell.smt) == series
    ]
    paired = paired_with_baselines(own, stored.schedule)
    return dict(sorted((each.samples.cell.density, each.samples) for each in paired))
