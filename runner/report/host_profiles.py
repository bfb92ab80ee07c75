"""Makes the page that `recommend` writes: each type of host's setting, and the fleets."""

from collections.abc import Mapping

from runner.analysis.figures import Summary
from runner.analysis.fleet_ceiling import Ceiling
from runner.analysis.host_profiles import HostSetting
from runner.analysis.mixed_fleet import MixedFleet
from runner.model.configs import config_label
from runner.report.compose import notices
from runner.report.document import Answer, Code, Document, Table, Text
from runner.report.wording import counted, dollars, interval, printable, sandboxes, workload_label


def profiles_document(
    held: Mapping[str, HostSetting],
    mixed: MixedFleet | None,
    summary: Summary,
    checks: Mapping[str, str],
    ceiling: Ceiling | None,
) -> Document:
    answers = [_entry(name, each, checks.get(name)) for name, each in held.items()]
    fleets = [_alone(held), *([_mixed(mixed)] if mixed else [])]
    fleets += [_autoscaled(ceiling)] if ceiling else []
    trials = [
        Text(
            f"{printable(name)} has {each.profile.figures} figures, "
            "which do not hold in production.",
            "bad",
        )
        for name, each in held.items()
        if each.profile.figures != "microvm"
    ]
    byline = printable(", ".join(summary.runs))
    return Document("Recommended fleet", byline, [*trials, *notices(summary)], answers, [], fleets)


def _entry(name: str, held: HostSetting, check: str | None) -> Answer:
    profile = held.profile
    launches = f", and starts {profile.launches} at once" if profile.launches else ""
    return Answer(
        printable(name),
        f"A host holds at most {sandboxes(profile.max_resident or 0)}, "
        f"{profile.max_busy} of them busy, "
        f"placed as {config_label(profile.placement, profile.smt)}.",
        [
            f"It keeps {profile.pool} warm{launches}.",
            printable(
                f"The run {profile.run} measured it with {workload_label(held.fleet, True)}."
            ),
            *map(printable, held.notes),
            *["Once one host serves it, check that its tail is flat:"] * bool(check),
        ],
        blocks=[Code(check)] if check else [],
    )


def _alone(held: Mapping[str, HostSetting]) -> Answer:
    fleets = [each.fleet for each in held.values()]
    columns = {
        "type": [printable(name) for name in held],
        "hosts": [f"{fleet.hosts:,}" for fleet in fleets],
        "per\nhost": [str(fleet.per_host) for fleet in fleets],
        "hosts,\n$/hour": [dollars(fleet.usd_per_hour) for fleet in fleets],
    }
    if any(fleet.training_usd_per_hour for fleet in fleets):
        columns["an hour's\ntraining"] = [dollars(each.training_usd_per_hour) for each in fleets]
    rollouts = counted(fleets[0].rollouts, "rollout")
    return Answer(
        "Fleets of one type",
        f"{'Each of these fleets' if len(fleets) > 1 else 'This fleet'} holds {rollouts} at once.",
        ["Give --rollouts for another size, or give it to `report` to see which type wins."],
        blocks=[Table.of(columns)],
    )


def _mixed(fleet: MixedFleet) -> Answer:
    sentences = [
        "Keep each group on one type, and send rollouts in proportion to the weights.",
        f"A synchronous step runs at the pace of {printable(fleet.slowest)}: a stretch of "
        f"{interval(fleet.stretch)}.",
    ]
    if fleet.training_usd_per_hour:
        sentences.append(f"An hour's training costs {dollars(fleet.training_usd_per_hour)}.")
    rows = [
        [printable(name), f"{n:,}", str(fleet.weights[name])] for name, n in fleet.hosts.items()
    ]
    return Answer(
        "A mixed fleet",
        f"It holds {counted(fleet.rollouts, 'rollout')} for {dollars(fleet.usd_per_hour)} an hour.",
        sentences,
        blocks=[Table(["type", "hosts", "weight"], rows)],
    )


def _autoscaled(ceiling: Ceiling) -> Answer:
    cost = f"at most {dollars(ceiling.usd_per_hour)} an hour"
    return Answer(
        "With autoscaling",
        f"Up to {counted(ceiling.hosts, 'host')}, for "
        f"{cost if ceiling.usd_per_hour else 'a price that is not known'}, may run.",
        [f"nodepool.yaml stops Karpenter at {ceiling.vcpus:,} vCPUs. --max-hosts changes that."],
    )
