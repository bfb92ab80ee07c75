"""Holds a cell's samples as arrays, with the warm-up left out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from runner.analysis.statistics import (
    Floats,
    Ranking,
    Ratio,
    blocks_of,
    chance_of_a_hit,
    ratio_of_means,
    slowest_of_repeat,
)
from runner.model.part import Part
from runner.model.sample import Failure


class CellSamples:
    """The samples of one cell, in order of repeat and then of round."""

    repeat_noun = "repeat"

    def __init__(self, parts: Sequence[Part]) -> None:
        ordered = sorted(parts, key=lambda part: part.info.repeat)
        self.infos = [part.info for part in ordered]
        self.cell = self.infos[0].cell
        self._all = pa.concat_tables([part.samples for part in ordered], promote_options="default")
        repeat = np.repeat(np.arange(len(ordered)), [len(part.samples) for part in ordered])
        rounds, warmup = self._all["round"].to_numpy(), self._all["warmup"].to_numpy()
        order = np.lexsort((rounds, repeat))
        self._rows = order[~warmup[order]]
        refused = pc.equal(self._all["failure"], Failure.REFUSED).fill_null(False).to_numpy()
        self.refusals, self.offered = int(refused[self._rows].sum()), len(self._rows)
        if self.refusals < self.offered:  # A cell of nothing but refusals must still be shown.
            self._rows = self._rows[~refused[self._rows]]
        repeat, rounds = repeat[self._rows], rounds[self._rows]
        new_repeat = np.diff(repeat, prepend=-1) != 0
        self.repeat_starts = np.flatnonzero(new_repeat)
        self.round_starts = np.flatnonzero(new_repeat | (np.diff(rounds, prepend=-1) != 0))
        failed = self._all["failure"].is_valid().to_numpy()
        self.failed: NDArray[np.bool_] = failed[self._rows]
        self.warmup_failures = int(failed[warmup].sum())
        self.latency = self.column("latency_ms")

    def __len__(self) -> int:
        return len(self._rows)

    def column(self, name: str) -> Floats:
        """Returns a column, with NaN where a value is unknown."""
        if name not in self._all.column_names:
            return np.full(len(self), np.nan)
        values: Floats = self._all[name].cast(pa.float64()).to_numpy()[self._rows]
        return values

    @cached_property
    def ranking(self) -> Ranking:
        return self.ranked("latency_ms")

    @cached_property
    def rows_by_task(self) -> dict[str | None, NDArray[np.intp]]:
        """Maps each recorded rollout to its rows. Any other workload counts as one task."""
        if not self.cell.job.trajectory:
            return {None: np.arange(len(self))}
        rows: dict[str | None, list[int]] = {}
        for row, task in enumerate(self._all["task"].take(self._rows).to_pylist()):
            rows.setdefault(task, []).append(row)
        return {task: np.array(own) for task, own in rows.items()}

    def ranked(self, name: str) -> Ranking:
        successes = self.column(name)[~self.failed]
        return Ranking([] if np.isnan(successes).any() else successes, self.failures)

    @property
    def failures(self) -> int:
        return int(self.failed.sum())

    def failure_reasons(self) -> dict[str, tuple[int, str]]:
        """Returns each reason's count and its first sample's detail, the most common first."""
        failed = self._all.select(["failure", "detail"]).take(self._rows[self.failed])
        reasons, details = failed["failure"].to_pylist(), failed["detail"].to_pylist()
        return {
            reason: (count, details[reasons.index(reason)] or "")
            for reason, count in Counter(reasons).most_common()
        }

    @property
    def placement_faults(self) -> list[str]:
        return [fault for info in self.infos for fault in info.placement_faults]

    @property
    def repeats(self) -> int:
        return len(self.repeat_starts)

    @property
    def smallest_repeat(self) -> int:
        return int(min(np.diff(self.repeat_starts, append=len(self)), default=0))

    def round_maxima(self, values: Floats) -> Floats:
        return np.fmax.reduceat(values, self.round_starts) if len(self) else values

    def slowest_by_repeat(self, group: int, latency: Floats | None = None) -> list[float]:
        """Returns the expected slowest of `group`, in each repeat."""
        values = self.group_latency if latency is None else latency
        return [slowest_of_repeat(values[rows], rounds, group) for rows, rounds in self._repeats()]

    @cached_property
    def group_latency(self) -> Floats:
        """Returns how long a group waits for each sample. A failure must not shorten that wait, so
        it counts as no quicker than the slowest success of its task, or else of any task."""
        latency = self.latency.copy()
        for rows in self.rows_by_task.values() if self.failures else ():
            failed, passed = rows[self.failed[rows]], rows[~self.failed[rows]]
            successes = self.latency[passed if len(passed) else ~self.failed]
            latency[failed] = np.maximum(latency[failed], successes.max(initial=0))
        return latency

    def lacks_tasks_of(self, cell: "CellSamples") -> bool:
        return bool(cell.rows_by_task.keys() - self.rows_by_task.keys())

    def inflation_over(self, base: "CellSamples", group: int, harness: bool = True) -> Ratio:
        """Returns how many times as long the slowest of a group takes here as in `base`. Without
        `harness`, the most that the harness may have added is taken off each sample."""
        if self.failures == len(self):
            return Ratio()
        latency = self.group_latency
        if not harness:
            added = np.nan_to_num(self.column("skew_ms")) + np.nan_to_num(self.column("harness_ms"))
            latency = np.maximum(latency - added, 0)
        return ratio_of_means(self.slowest_by_repeat(group, latency), self._matched(base, group))

    def _matched(self, base: "CellSamples", group: int) -> list[float]:
        """Returns this cell's slowest of `group` for each repeat of the baseline, had each sample
        taken what its task took there. Which tasks were drawn matters far more than the host."""
        if len(base.rows_by_task) < 2:
            return base.slowest_by_repeat(group)
        found = []
        for repeat, _ in base._repeats():
            stand_ins = np.empty(len(self))
            for task, own in self.rows_by_task.items():
                theirs = base.rows_by_task[task]
                in_repeat = theirs[(theirs >= repeat.start) & (theirs < repeat.stop)]
                times = base.group_latency[in_repeat if len(in_repeat) else theirs]
                stand_ins[own] = np.resize(times, len(own))
            found.append(fmean(self.slowest_by_repeat(group, stand_ins)))
        return found

    @property
    def why_too_light(self) -> str | None:
        """Why the host was under less load than the cell's density says, if it was."""
        return None

    def turn_figures(self) -> dict[str, Any]:
        """Returns fields of CellFigures. A sandbox that queues for a CPU counts as busy."""
        figures: dict[str, float] = {}
        think = np.nan_to_num(self.column("think_ms"))
        if think_ms := think.sum():
            busy_ms = self.latency.sum()
            figures["busy_fraction"] = float(busy_ms / (busy_ms + think_ms))
            figures["busy_density"] = figures["busy_fraction"] * self.cell.density
            if cpu_ms := np.nansum(self.column("cpu_ms")):
                figures["cpu_fraction"] = float(cpu_ms / (busy_ms + think_ms))
        if len(self.rows_by_task) > 1:
            lasted = self.latency + think
            seat_ms = self.round_maxima(lasted).sum() * self.cell.density
            figures["occupancy"] = float(lasted.sum() / seat_ms)
        return figures

    def groups_hit(self, group: int) -> float:
        """Returns the share of groups with a failed member."""
        if not self.failures:
            return 0
        return fmean(
            chance_of_a_hit(len(block), int(block.sum()), group)
            for rows, rounds in self._repeats()
            for block in blocks_of(self.failed[rows], rounds, group)
        )

    def _repeats(self) -> Iterator[tuple[slice, NDArray[np.intp]]]:
        """Yields each repeat's rows, and where its rounds start among them."""
        for start, end in pairwise([*self.repeat_starts, len(self)]):
            rounds = self.round_starts[(self.round_starts >= start) & (self.round_starts < end)]
            yield slice(start, end), rounds - start

    @property
    def successes_per_s(self) -> float | None:
        successes, seconds = (sum(each[n] for each in self._work_by_repeat) for n in (0, 1))
        return successes / seconds if seconds else None

    @property
    def successes_per_s_by_repeat(self) -> list[float]:
        return [successes / seconds for successes, seconds in self._work_by_repeat if seconds]

    @cached_property
    def _work_by_repeat(self) -> list[tuple[float, float]]:
        """Returns each repeat's successes and seconds. A round lasts until its last sandbox
        answers. With think time there are no common rounds, so each seat counts only while its
        episode lasts."""
        think = np.nan_to_num(self.column("think_ms"))
        thinks, found = think.any(), list[tuple[float, float]]()
        for rows, rounds in self._repeats():
            if thinks:
                milliseconds = (self.latency[rows].sum() + think[rows].sum()) / self.cell.density
            else:
                milliseconds = np.fmax.reduceat(self.latency[rows], rounds).sum()
                if self.cell.job.without:  # Rounds lack what another host left out.
                    milliseconds *= len(self.latency[rows]) / (len(rounds) * self.cell.density)
            found.append((int((~self.failed[rows]).sum()), float(milliseconds) / 1000))
        return found
