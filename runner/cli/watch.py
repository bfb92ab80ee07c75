from contextlib import ExitStack
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from runner.cli.options import path, switch, taking, text
from runner.cli.output import say, show
from runner.cli.streams import nobody_reads_stdout
from runner.model.errors import TailwallError

if TYPE_CHECKING:
    from runner.model.observed import Reading
    from runner.model.run import HostInfo

_OPTIONS = {
    "cgroup": text(
        "PATTERN", "Count each matching cgroup as a sandbox. Default: each Firecracker process."
    ),
    "interval": text("SECONDS", "Take a reading this often. Default: 5."),
    "duration": text("SECONDS", "Stop after this long. Default: run until Ctrl-C."),
    "ssh": text("USER@HOST[:PORT]", "Watch this Linux host. Nothing is installed on it."),
    "listen": text("HOST:PORT", "Also serve the readings to Prometheus at this address."),
    "out": path("RUN", "Store the readings in this directory. Default: results/TIME-watch."),
    "as_json": switch("--json", "Print each reading as a line of JSON."),
}


@taking(_OPTIONS)
def watch(**given: Any) -> None:
    """Show how near a running host is to being overloaded, without changing it."""
    from runner.app import observing
    from runner.app.events import Event, Reported
    from runner.report.watch import reading_line

    def on_reading(host: "HostInfo", reading: "Reading") -> bool:
        print(
            reading.model_dump_json() if given["as_json"] else reading_line(host, reading),
            flush=True,
        )
        if export:
            export(reading)
        return bool(export) or not nobody_reads_stdout()

    def on_event(event: Event) -> None:
        if isinstance(event, Reported) and not given["as_json"]:
            show(event.report.document)
        say(event.text)

    with ExitStack() as leave:
        export = None
        if given["listen"] is not None:
            if not find_spec("prometheus_client"):
                raise TailwallError(
                    "--listen needs prometheus-client.", "Run: pip install 'tailwall[serve]'"
                )
            from runner.app.watch_metrics import exporting

            export = leave.enter_context(exporting(given["listen"], say))
        observing.watch(given, on_reading, on_event)
