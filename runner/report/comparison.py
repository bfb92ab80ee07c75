"""Puts comparisons into words, with whatever else differed between the sides."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from runner.analysis.compare import Comparison, Contrast, Side
from runner.analysis.findings import HostResults
from runner.analysis.grouping import grouped
from runner.model.configs import config_label
from runner.model.run import Run
from runner.report.document import (
    Answer,
    Block,
    Chart,
    Document,
    Mark,
    Section,
    Series,
    Table,
    Text,
    Tone,
)
from runner.report.provenance import host_facts, setting_text
from runner.report.unrepresentative import alarms
from runner.report.wording import cautions_in, counted, interval, number, printable, workload_label

_TONES: dict[str, Tone] = {"better": "good", "worse": "bad", "cannot tell": "warning"}
# These choose cells, or say how much to measure. They do not change what a cell is.
_HARMLESS_SETTINGS = {
    *("workload", "configs", "smt", "densities", "concurrency", "repeats", "seed", "backend"),
    *("time_allowance", "usd_allowance", "find_wall", "imported_from", "bursts", "background"),
    *("group", "max_inflation", "max_failure_rate", "vcpus", "mem_mib", "host_check"),
}
_NAMED_UNPAIRED = 12


def what_differs(*sides: tuple[Side, Run, Sequence[str]]) -> dict[str, tuple[str, str]]:
    """Returns the facts that differ between two sides, except those that the user chose them by.
    Each side comes with its run and the terms that selected it."""
    base, other = (_facts(side, run) for side, run, _ in sides)
    chosen = {term.rpartition("=")[2].lower() for _, _, terms in sides for term in terms}
    differing = {
        name: (base.get(name, "not stated"), other.get(name, "not stated"))
        for name in base | other
        if base.get(name) != other.get(name)
    }
    return {
        name: both for name, both in differing.items() if not set(map(str.lower, both)) <= chosen
    }


def _facts(side: Side, run: Run) -> dict[str, str]:
    stored = {host.info.name: host for host in run.hosts}
    found = [host_facts(HostResults(host, stored[name], {})) for name, host in side.hosts.items()]
    found += [
        {
            "workload": cell.workload,
            "config": cell.config,
            "SMT": cell.smt or "as-found",
            "sandbox vCPUs": str(cell.vcpus),
            "sandbox MiB": str(cell.mem_mib or "not stated"),
            **{key.replace("_", "-"): str(value) for key, value in cell.params.items()},
        }
        for cell in side.cells
    ]
    named = {name for facts in found for name in facts}
    found += [
        {key.replace("_", "-"): setting_text(value)}
        for key, value in run.manifest.spec.items()
        if key not in _HARMLESS_SETTINGS and key.replace("_", "-") not in named
    ]
    warnings = sorted(
        {each for c in side.cells for each in cautions_in(getattr(c, "warnings", []))}
    )
    found.append({"warnings": ", ".join(warnings) or "none"})
    values: dict[str, set[str]] = {}
    for facts in found:
        for name, fact in facts.items():
            values.setdefault(name, set()).add(fact)
    return {name: ", ".join(sorted(each)) for name, each in values.items()}


def comparison_document(
    comparisons: Sequence[Comparison], runs: Mapping[Path, Run], notices: Sequence[Text]
) -> Document:
    return Document(
        title="Comparison",
        byline=", ".join(map(str, runs)),
        notices=notices,
        alarms=alarms([work for each in comparisons for work in each.unrepresentative]),
        answers=[_answer(each) for each in comparisons],
        sections=[
            Section(f"{each.other} against {each.base}", _blocks(each)) for each in comparisons
        ],
    )


def _answer(comparison: Comparison) -> Answer:
    cells = [cell for cell in comparison.cells if cell.gated]
    of_all = counted(len(cells), "cell")
    better, worse = ([c for c in cells if c.finding == found] for found in ("better", "worse"))
    other = comparison.other
    headline = {
        "better": f"{other} is better in {len(better)} of {of_all}, and worse in none.",
        "worse": f"{other} is worse in {len(worse)} of {of_all}, and better in none.",
        "mixed": f"{other} is better in {len(better)} of {of_all}, and worse in {len(worse)}.",
        "no measurable difference": "There is no measurable difference.",
        "cannot tell": "These runs cannot tell whether there is a difference.",
    }[comparison.finding]
    sentences = [f"At worst, {in_words(max(worse, key=lambda c: c.loss))}."] if worse else []
    sentences += [f"At best, {in_words(min(better, key=lambda c: c.loss))}."] if better else []
    if comparison.finding == "no measurable difference":
        low = min(cell.ratio.low for cell in cells if cell.ratio.low)
        high = max(cell.ratio.high for cell in cells if cell.ratio.high)
        sentences.append(f"The ratio could still be as low as {low:.2f} or as high as {high:.2f}.")
    if untold := [cell for cell in cells if cell.finding == "cannot tell"]:
        why = untold[0].reason or "an interval needs 3 repeats on each side"
        sentences.append(f"There is no finding for {counted(len(untold), 'cell')}: {why}.")
    if comparison.also_differs:
        sentences.append(f"These differ too: {', '.join(comparison.also_differs)}.")
    return Answer(f"{comparison.other} against {comparison.base}", headline, sentences)


def in_words(cell: Contrast) -> str:
    [(name, count)] = cell.level.items()
    figure = cell.figure.partition(",")[0]
    what = cell.reason or f"the ratio for {figure} is {interval(cell.ratio)}"
    return f"{what} ({workload_label(cell)}, {cell.config}, {name} {count})"


def _blocks(comparison: Comparison) -> list[Block]:
    def title_of(cell: Contrast) -> str:
        subject = f"{workload_label(cell)} on {cell.host}, {config_label(cell.config, cell.smt)}"
        return f"{subject}: {cell.figure}"

    blocks: list[Block] = []
    for title, cells in grouped(comparison.cells, title_of).items():
        blocks += [Text(title), *[_chart(cells)] * (len(cells) > 1), _table(cells)]
    blocks.append(
        Text("Ratios are other over base. A figure's intervals hold together at 95%.", "quiet")
    )
    if unpaired := comparison.unpaired:
        more = len(unpaired) - _NAMED_UNPAIRED
        named = "; ".join(unpaired[:_NAMED_UNPAIRED]) + f"; and {more} more" * (more > 0)
        blocks.append(Text(f"On one side only: {named}.", "quiet"))
    if comparison.also_differs:
        rows = [
            (name, *(printable(each, 200) for each in both))
            for name, both in comparison.also_differs.items()
        ]
        blocks.append(Table(("what else differs", "base", "other"), rows, left=(0, 1, 2)))
    return blocks


def _table(cells: Sequence[Contrast]) -> Table:
    rows: list[Sequence[str | Text]] = [
        (
            " to ".join(map(str, dict.fromkeys([*cell.base_level.values(), *cell.level.values()]))),
            *(number(cell.base), number(cell.other), interval(cell.ratio)),
            Text(
                cell.finding + f": {cell.reason}" * bool(cell.reason),
                _TONES.get(cell.finding, "quiet"),
            ),
        )
        for cell in cells
    ]
    return Table((*cells[0].level, "base", "other", "ratio", "finding"), rows, left=(3, 4))


def _chart(cells: Sequence[Contrast]) -> Chart:
    ratios = Series(
        "other / base",
        [count for cell in cells for count in cell.level.values()],
        [cell.ratio.value for cell in cells],
        low=[cell.ratio.low for cell in cells],
        high=[cell.ratio.high for cell in cells],
    )
    return Chart(
        f"{'Higher' if cells[0].higher_is_better else 'Lower'} is better",
        next(iter(cells[0].level)),
        "other / base",
        [ratios],
        y_includes=(0.9, 1.1),
        marks=[Mark("y", 1, "no difference")],
    )
