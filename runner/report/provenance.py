"""Says where the figures came from, and gives the command that measures them again."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from runner.analysis.figures import HostFigures
from runner.analysis.findings import HostResults
from runner.model.addresses import AGENT_PORT
from runner.model.catalogue import catalogue
from runner.model.option import declared
from runner.model.options import TaskOptions, TurnOptions
from runner.model.spec import SweepSpec, flag
from runner.report.document import Block, Code, Section, Table, Text
from runner.report.wording import dollars, duration

_HOSTS_IN_A_TABLE = 4
_SMT_STATES = {"notsupported": "not supported", "notimplemented": "not supported"}
_DEFAULTS = SweepSpec().model_dump(mode="json", exclude={"configs", "backend"})


def provenance_section(hosts: Sequence[HostResults]) -> Section:
    blocks: list[Block] = []
    for start in range(0, len(hosts), _HOSTS_IN_A_TABLE):
        shown = hosts[start : start + _HOSTS_IN_A_TABLE]
        facts = [host_facts(each) | _history(each) for each in shown]
        names = dict.fromkeys(name for known in facts for name in known)
        rows = [(name, *(known.get(name, "not stated") for known in facts)) for name in names]
        headings = "", *(each.host.name for each in shown)
        blocks.append(Table(headings, rows, left=range(len(headings))))
    for run in dict.fromkeys(each.host.run for each in hosts):
        own = [each for each in hosts if each.host.run == run]
        if tool := own[0].host.imported_from:
            blocks.append(Text(f"{run} was imported from results that {tool} wrote."))
        elif "observed" not in own[0].host.spec:
            blocks += [Text(f"This command measures {run} again:"), Code(reproducing_command(own))]
    return Section("Where these figures came from", blocks, appendix=True)


def host_facts(results: HostResults) -> dict[str, str]:
    """Returns everything known about the host that could affect a figure."""
    host = results.host
    layout = host.topology
    seen: dict[str, set[str]] = {}
    for key, text in (item for part in results.stored.parts for item in part.info.versions.items()):
        seen.setdefault(key, set()).add(text)
    guest = {key: "; ".join(sorted(texts)) for key, texts in seen.items()}
    facts = {
        "instance type": host.instance_type,
        "CPU": host.cpu_model,
        "architecture": host.arch,
        "vCPUs": host.vcpus,
        "layout": layout
        and f"sockets {len(layout.sockets)}, cores {len(layout.cores)}, "
        f"NUMA nodes {len(layout.cpu_nodes)}, L3 domains {len(layout.l3)}",
        "SMT as found": host.smt and _SMT_STATES.get(host.smt, host.smt),
        "CPU quota": host.cpu_quota,
        "memory": host.memory_kib and f"{host.memory_kib / 2**20:,.0f} GiB",
        "page size": host.page_size and f"{host.page_size // 1024} KiB",
        "system": host.system,
        "kernel": host.kernel,
        "emulated": host.emulated and "yes",
        "measured by": host.imported_from,
        "sandboxes": host.backend,
        **{key.replace("_", " "): text for key, text in host.sandbox.items()},
        "guest packages": None,  # Over a hundred: they are in summary.json.
        **host.versions,
        **{f"{key} in sandboxes": text for key, text in guest.items()},
    }
    return {name: str(fact) for name, fact in facts.items() if fact}


def _history(results: HostResults) -> dict[str, str]:
    host = results.host
    price = host.usd_per_hour and f"{dollars(host.usd_per_hour)} an hour ({host.price_source})"
    history = {"price": price or "unknown"}
    if host.created and not host.imported_from:
        history["started"] = host.created.replace("T", " ").replace("+00:00", " UTC")
    if not host.imported_from and "observed" not in host.spec:
        seconds = sum(part.info.seconds or 0 for part in results.stored.parts)
        history["time measuring"] = duration(seconds)
    if ratio := host.check.twin_ratio:
        history["two equal cells"] = f"{ratio - 1:.1%} apart"
    return history | {"state": host.state}


def reproducing_command(hosts: Sequence[HostResults]) -> str:
    first = hosts[0].host
    names = [each.stored.info.name for each in hosts]
    if first.is_service:
        where = []  # --service is among the settings.
    elif names == ["local"]:
        where = ["--local"]
    else:
        in_lab = all(name.replace("-", ".").split(".")[0] in catalogue().families for name in names)
        where = ["--hosts" if in_lab else "--ssh", ",".join(names)]
    settings = first.spec | {"seed": first.seed}
    flags = [word for key, value in settings.items() for word in _as_flag(key, value)]
    return shlex.join(["tailwall", first.kind, *where, *flags])


def checking_command(host: HostFigures, density: int) -> str | None:
    """Returns the sweep that plays the same work through a served host. It is None for work that
    cannot be served."""
    spec = host.spec
    if not any(spec.get(key) for key in ("command", "trajectory", "tasks")):
        return None
    keys = ["command", "setup", *declared(TurnOptions), *declared(TaskOptions)]
    settings = {
        key: spec.get(key) for key in keys if key != "prefetch" and spec.get(key) is not None
    }
    settings |= {"group": spec.get("group"), "max_inflation": host.criteria.max_inflation}
    flags = [word for key, value in settings.items() for word in _as_flag(key, value)]
    service = "--service", f"http://127.0.0.1:{AGENT_PORT}", "--densities", str(density)
    return shlex.join(["tailwall", "sweep", *service, *flags])


def _as_flag(key: str, value: Any) -> Iterator[str]:
    if value is False or value == _DEFAULTS.get(key) or key.endswith("_sha256") or key == "steady":
        return
    yield flag(key)
    if value is not True:
        yield setting_text(value)


def setting_text(value: Any) -> str:
    """Returns a setting's value as it would be written after its flag."""
    if isinstance(value, dict):
        return ",".join(f"{key}={setting_text(each)}" for key, each in value.items())
    if isinstance(value, list):
        return ",".join(map(setting_text, value))
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
