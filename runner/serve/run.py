"""Runs the host agent: it makes the host ready, serves requests, and drains."""

import asyncio
import gc
import os
import signal
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from runner import __version__
from runner.host.journal import HostBusy
from runner.host.provenance import describe_host
from runner.host.topology import usable_topology
from runner.model.backends import backend_kind
from runner.model.configs import config_label
from runner.model.errors import BadInput, TailwallError
from runner.model.profile import HostProfile
from runner.model.remarks import Say
from runner.model.sandbox_spec import SandboxSpec
from runner.network.namespaces import NoNetwork
from runner.sandbox.choose import choose_backend
from runner.sandbox.interface import Backend, HostLauncher
from runner.sandbox.kept import living
from runner.sandbox.seats import Seats
from runner.serve.admission import Gate
from runner.serve.adoption import Layout, kept_layout, orphans_of, store_layout
from runner.serve.building.builds import Builds
from runner.serve.catalog import Catalog
from runner.serve.disk_cache import DiskCache
from runner.serve.host import Host
from runner.serve.listener import Listener
from runner.serve.metrics import Metrics
from runner.serve.placing import hold_plan, promisable_mib
from runner.serve.pools import Pools
from runner.serve.settings import Settings, read_settings
from runner.serve.sizes import Sizes
from runner.serve.template_records import Records
from runner.serve.template_store import TemplateStore, open_store
from runner.serve.templates import first_pools, prepare
from runner.serve.workers import Workers

_STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
HANDED_OVER = 75
"""The exit status after SIGUSR1, on which the unit starts the next agent."""


def serve(flags: Mapping[str, Any], say: Say) -> None:
    """Serves until it has drained. `flags` holds the command's flags by name."""
    settings = read_settings(flags, describe_host("", usable_topology()))
    with Listener.opened(settings, say) as listener, ready_host(settings, say) as host:
        # Start-up's objects never become garbage, and scanning them would pause requests.
        gc.freeze()
        is_replaced = asyncio.run(_run(host, listener))
        for number in (*_STOPS, signal.SIGUSR1):  # Nothing may interrupt putting the host back.
            signal.signal(number, signal.SIG_IGN)
    say("Stopped.")
    if is_replaced:
        raise SystemExit(HANDED_OVER)


@contextmanager
def ready_host(settings: Settings, say: Say) -> Iterator[Host]:
    held, metrics = settings.held, Metrics()
    store = open_store(address) if (address := settings.building.template_store) else None
    with ExitStack() as leave:
        backend = leave.enter_context(_open_backend(settings, say))
        _check_backend(backend, settings, say)
        kept = kept_layout(held) if backend.kept else None
        _add_network(backend, settings, leave, say)
        orphans = orphans_of(backend)
        warm = first_pools(settings.templates, held.pool)
        first = {name: prepare(settings.templates[name], held, say) for name in warm}
        specs = list({each.spec: None for each in first.values()})
        most_mib = kept.most_mib if kept else promisable_mib(held)
        by_memory = most_mib // min(map(backend.sandbox_mib, specs))
        vcpus = kept.vcpus if kept else _seat_vcpus(held, specs)
        plan = kept.plan if kept else hold_plan(held, vcpus, by_memory, backend, say)
        sizes = Sizes(held, plan, vcpus, most_mib, backend, specs)
        if kept:
            sizes.most_disk_mib = kept.most_disk_mib
        elif sizes.in_microvms:
            store_layout(Layout.of(held, plan, vcpus, sizes))
        for name, each in first.items():
            sizes.of(each.spec, name)
        launcher = leave.enter_context(backend.launcher(plan, specs))
        assert isinstance(launcher, HostLauncher)
        if plan.host_cpus:  # Threads that are started from here on inherit this mask.
            os.sched_setaffinity(0, plan.host_cpus)
        seats = Seats(plan, most_mib, backend.sandbox_mib, sizes.seats_for)
        launches = held.launches or int(backend.describe().get("launches_at_once", 0))
        launches = launches or 2 * len(usable_topology().cpus)  # No CPU idles between launches.
        pools = leave.enter_context(Pools(launcher, seats, held.pool, launches, metrics, say))
        templates = _catalog(settings, store, sizes, launcher, pools, say)
        for name, each in first.items():
            templates.keep(name, each, warm[name], tried=not kept)
        facts = {"version": __version__, "backend": backend.name, "placement": held.placement}
        if settings.profile_name:
            facts |= {"profile": settings.profile_name, "figures": held.figures}
        metrics.setting.info(facts)
        later = len(settings.templates) - len(first)
        metrics.promised_slowdown.set(held.slowdown)
        say(
            f"Holding {config_label(held.placement, held.smt)}: at most {seats.count} sandboxes"
            f"{'' if held.max_resident else ', which is what memory allows'}, "
            f"{held.max_busy or 'all'} of them busy, {min(held.pool, seats.count)} kept warm. "
            f"Templates: {', '.join(first)}{f' and {later:,} more' if later else ''}."
        )
        if by_memory < seats.count:
            say(f"The {most_mib} MiB that can be promised hold only {by_memory} of them.")
        gates = Gate(seats.count, most_mib, sizes.most_disk_mib), Gate(held.max_busy)
        host = Host(pools, templates, *gates, settings.waits, metrics, say)
        host.builds = Builds(
            templates, host.build_sandbox, settings.key, settings.building.builds, say
        )
        host.orphans = orphans
        yield host


def _seat_vcpus(held: HostProfile, specs: list[SandboxSpec]) -> int:
    """Returns the measured vCPUs. Isolated partitions cannot be joined, so where no measurement
    says otherwise, they are as wide as the widest template."""
    is_widened = held.placement == "isolated" and not held.run
    return max(spec.vcpus for spec in specs) if is_widened else held.spec().vcpus[0]


def _catalog(
    settings: Settings,
    store: TemplateStore | None,
    sizes: Sizes,
    launcher: HostLauncher,
    pools: Pools,
    say: Say,
) -> Catalog:
    gib = settings.building.template_cache_gib
    cache = DiskCache(None if gib is None else int(gib * 2**30))
    records, workers = Records(store, say), Workers(2 * settings.building.builds)
    return Catalog(
        settings.templates, settings.held, sizes, launcher, pools, records, cache, workers, say
    )


def _open_backend(settings: Settings, say: Say) -> Backend:
    """Opens the backend that was asked for or measured, and never falls back to another."""
    kind = backend_kind(settings.held.spec().backend)
    if not kind.can("sees_host"):
        raise BadInput(f"`serve` cannot run on the {kind.name} backend.", "Choose another.")
    try:
        is_empty = not (kind.can("microvms") and living())  # A trial boot needs an empty host.
        backend = choose_backend(settings.held.spec(backend=kind.name), say, probe=is_empty)
        backend.adopts = True
        return backend
    except (BadInput, HostBusy):
        raise
    except TailwallError as error:
        if settings.profile_name or not kind.can("microvms"):
            raise
        fix = f"{error.fix} To try `serve` out without microVMs, pass --backend process."
        raise TailwallError(error.problem, fix.strip()) from None


def _add_network(backend: Backend, settings: Settings, leave: ExitStack, say: Say) -> None:
    """Refuses to serve without the network, since tasks that download would quietly earn 0."""
    if (spec := settings.held.spec()).network == "live":
        try:
            links = [each.link for each in backend.kept.values() if each.link]
            leave.enter_context(backend.networked(spec.allow_network or (), kept=links, say=say))
        except NoNetwork as error:
            fix = f"{error.fix} To serve sandboxes that have no network, pass --network none."
            raise TailwallError(error.problem, fix.strip()) from None


def _check_backend(backend: Backend, settings: Settings, say: Say) -> None:
    kind, held = backend.kind, settings.held
    if why := backend.describe().get("why_not_isolated"):
        raise BadInput(
            f"`serve` needs microVMs or bubblewrap, and processes are not isolated here: {why}.",
            "Leave out --isolation none.",
        )
    if settings.profile_name:
        say(f"Using the profile's {settings.profile_name}, from {held.run or 'no named run'}.")
    if not kind.can("microvms"):
        say(
            "These are process sandboxes, for trying out. They are held to their memory and their "
            "number of processes. Their CPU time and disk cannot be limited, and they share this "
            "host's kernel."
        )


async def _run(host: Host, listener: Listener) -> bool:
    """Returns whether another agent is to follow."""
    stop, cut_short, replace = asyncio.Event(), asyncio.Event(), asyncio.Event()

    def on_signal(number: int) -> None:
        if number == signal.SIGUSR1:
            replace.set()
            if listener.stand_in:
                return
        elif stop.is_set() or number == signal.SIGINT:
            cut_short.set()
        stop.set()  # Process sandboxes cannot be handed over, so they are drained.

    for number in (*_STOPS, signal.SIGUSR1):
        asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
    async with listener.serving(host):
        host.say(f"Listening on {listener.url}")
        handing_over = asyncio.create_task(_hand_over(host, listener, replace))
        await stop.wait()
        last_s = max((each.ends_at - time.time() for each in host.sandboxes.values()), default=0)
        host.say(
            f"Draining {len(host.sandboxes)} sandboxes, for about "
            f"{min(last_s, host.waits.drain):.0f} s at most. A second signal ends them now."
        )
        await host.drain(cut_short)
        handing_over.cancel()
    return replace.is_set()


async def _hand_over(host: Host, listener: Listener, asked: asyncio.Event) -> None:
    """Exits without cleaning up, so that the next agent finds the same state as after a crash."""
    await asked.wait()
    if listener.stand_in:
        try:
            await listener.hand_over()
            await host.builds.close()
            await host.templates.close()
            host.say(f"Leaving {len(host.sandboxes)} sandboxes to the next agent.")
        finally:
            os._exit(HANDED_OVER)
