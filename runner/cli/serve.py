from importlib.util import find_spec
from typing import Annotated, Any

import typer

from runner.cli.options import flags, path, switch, taking, text
from runner.cli.output import say
from runner.model.errors import TailwallError
from runner.model.options import NetworkOptions, PlacementOptions
from runner.model.sandbox_settings import SandboxSettings

_TEMPLATE = (
    "Offer this template: NAME=IMAGE, a Harbor task, or a folder of tasks. Repeat it for more."
)
_OWN = {
    "listen": text("HOST:PORT", "Listen at this address. Default: 127.0.0.1:49900."),
    "encrypted_network": switch(
        "--encrypted-network", "Allow plain HTTP beyond this host, because the network encrypts it."
    ),
    "tls_cert": path(
        "FILE", "Serve HTTPS with this PEM certificate chain, and reload it when it changes."
    ),
    "tls_key": path("FILE", "Take the certificate's private key from this PEM file."),
    "domain": text("NAME", "Tell clients that a sandbox's ports are at PORT-ID.NAME."),
    "fleet": text("HOSTS", "Join these agents: a DNS name, a list, or a file of HOST[:PORT]."),
    "tls_ca": path("FILE", "Trust this authority for the fleet's agents. Default: the system's."),
    "profile": path("FILE", "Take limits and placement from this file, which `recommend` wrote."),
    "template": Annotated[list[str] | None, typer.Option(metavar="SOURCE", help=_TEMPLATE)],
    "network": text("live|none", "Choose whether sandboxes can reach the internet. Default: live."),
    "allow_network": flags(NetworkOptions)["allow_network"],
    "template_store": text(
        "ADDRESS", "Share built templates through s3://BUCKET/PREFIX or REGISTRY/REPOSITORY."
    ),
    "template_cache_gib": text(
        "GIB",
        "Evict idle templates when the cache is larger than this. Default: half of the free space.",
    ),
    "builds": text("N", "Run the steps of at most N builds at once. Default: 2."),
    "pool": text(
        "N",
        "Keep this many sandboxes ready, and start up to this many ahead for a group of rollouts. "
        "Default: the profile's, or 4.",
    ),
    "create_wait": text(
        "SECONDS", "Let a request for a sandbox wait this long for room. Default: 10."
    ),
    "command_wait": text("SECONDS", "Let a command wait this long for its turn. Default: 50."),
    "drain": text("SECONDS", "End sandboxes this long after SIGTERM. Default: let them expire."),
    "adopt_wait": text(
        "SECONDS",
        "After the agent exits, keep its microVMs this long for the next one. Default: 600.",
    ),
    "placement": text(
        "NAME",
        "Without a profile, place sandboxes on CPUs this way: A to F, numa, l3 or isolated. "
        "Default: A.",
    ),
    "max_resident": text(
        "N", "Without a profile, hold at most N sandboxes. Default: as many as fit in memory."
    ),
    "max_busy": text("N", "Without a profile, let at most N sandboxes run commands at once."),
}
_HOST = dict(flags(PlacementOptions))
del _HOST["configs"], _HOST["host_check"]
_HOST["backend"] = text(
    "firecracker|process", "Choose what a sandbox is. Default: the profile's, or firecracker."
)
_HOST["smt"] = text("on|off", "Switch SMT (hyper-threading) on or off. Default: as the host is.")


@taking(_OWN, _HOST, flags(SandboxSettings))
def serve(**given: Any) -> None:
    """Serve sandboxes over E2B's protocol, with the measured placement and limits."""
    if not (find_spec("aiohttp") and find_spec("prometheus_client")):
        raise TailwallError(
            "`serve` needs aiohttp and prometheus-client.", "Run: pip install 'tailwall[serve]'"
        )
    from runner.serve.run import serve as run

    run(given, say)
