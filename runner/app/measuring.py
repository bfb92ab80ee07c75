"""Plans a measuring command's request, or measures and reports it."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, Protocol

from runner.analysis.figures import Summary
from runner.app import here
from runner.app.events import Emit, Reported, remarking
from runner.app.reports import Report, check_representative, keep_report, report_on
from runner.app.request import Request
from runner.app.where import LOCAL, InLab, OverSsh
from runner.images.archetypes import corpus_for
from runner.model.errors import TailwallError
from runner.model.masking import Masker
from runner.store.directory import RunDirectory


class _Destination(Protocol):
    """What the modules `here`, `over_ssh` and `in_lab` each offer."""

    def plan(self, request: Request, emit: Emit) -> dict[str, Any]: ...

    def measure(
        self,
        request: Request,
        emit: Emit,
        reported: Callable[[RunDirectory], AbstractContextManager[None]],
    ) -> None:
        """Creates or opens the run's directory, and then measures inside the context `reported`."""


def plan(request: Request, emit: Emit) -> dict[str, Any]:
    """Returns the document that `--dry-run --json` prints."""
    for key in ("out", "strict"):
        if getattr(request, key):
            remarking(emit)(f"--{key} applies once this is measured, and not to its plan.")
    return dict(Masker().document(_destination(request).plan(request, emit)))


def measure(request: Request, emit: Emit) -> Summary:
    reports: list[Report] = []
    if not request.stop:
        _fetch_corpus(request, emit)
    _destination(request).measure(request, emit, lambda run: reported(run, emit, reports.append))
    if request.strict:
        check_representative(reports[0].summary)
    return reports[0].summary


@contextmanager
def reported(
    run: RunDirectory, emit: Emit, take: Callable[[Report], None] = lambda _: None
) -> Iterator[None]:
    """Reports whatever was measured when the block ends, even by an error or Ctrl-C."""

    def finish(even_if_empty: bool) -> None:
        stored = run.read()
        if even_if_empty or any(host.parts for host in stored.hosts):
            take(report := report_on([stored]))
            emit(Reported(report, keep_report(report, run.path)))

    try:
        yield
    except KeyboardInterrupt as interruption:
        finish(even_if_empty=True)
        where = " --local" if run.manifest.hosts == (LOCAL,) else ""
        resume = f"{run.manifest.kind}{where} --resume {shlex.quote(str(run.path))}"
        kept = f"Interrupted. Finished parts are kept; go on with: tailwall {resume}"
        remarking(emit)(str(interruption) or kept)
        raise
    except TailwallError:
        finish(even_if_empty=False)
        raise
    finish(even_if_empty=True)


def _destination(request: Request) -> _Destination:
    """Returns the module that runs the request. Those for SSH and AWS are slow to import, so they
    are loaded only when needed."""
    if isinstance(request.where, OverSsh):
        from runner.app import over_ssh

        return over_ssh
    if isinstance(request.where, InLab):
        from runner.app import in_lab

        return in_lab
    return here


def _fetch_corpus(request: Request, emit: Emit) -> None:
    """Puts the `code` workload's corpus in the cache. A resumed run has it there already, so its
    folder may be gone."""
    folder = request.spec.corpus
    gone = request.resumed and folder and not Path(folder).exists()
    corpus_for(request.spec, None if gone else folder, remarking(emit))
