"""Writes the nftables rules of the hub, of a microVM's link, and of the host."""

from collections.abc import Iterable, Mapping, Sequence
from ipaddress import IPv4Network, collapse_addresses

from runner.model.ranges import NEVER_OPEN, PRIVATE
from runner.network.addresses import (
    DNS_PORT,
    GATEWAY,
    HTTP_PORT,
    HTTPS_PORT,
    TAP_NAME,
    UPLINK,
    link_address,
)
from runner.network.policy import OPEN, Policy

TABLE = "inet tailwall"
MOST_CONNECTIONS = 1024
_NEW_CONNECTIONS = "200/second burst 2000 packets"
"""A closed connection is tracked for two more minutes, so their rate is limited too."""
_LOOKUPS = "100/second burst 1000 packets"
"""EC2's nameserver takes 1,024 packets a second from a whole host."""
_REFUSED, _BY_NAME = 1, 2
"""A policy marks the packets that it denies, and those that only their domain can allow."""
REMOVE_TABLE = f"add table {TABLE}\ndelete table {TABLE}"
"""Adding the table first makes this succeed when there is none."""
_REFUSE = """chain refuse {
        meta l4proto tcp reject with tcp reset
        reject with icmpx type admin-prohibited
    }"""


def hub_rules(
    opened: Sequence[str], host: Iterable[str], recorded: bool, policies: Mapping[int, Policy]
) -> str:
    """`opened` holds the operator's ranges, and `host` the host's own addresses, which only a range
    of that one address opens. If downloads are `recorded`, nothing is forwarded at all."""
    own = [address for address in host if f"{address}/32" not in opened]
    by_name = f"meta mark {_BY_NAME} meta l4proto tcp dnat ip to {GATEWAY}"
    to_the_recording = f"""th dport {DNS_PORT} meta l4proto {{ tcp, udp }} dnat ip to {GATEWAY}
        tcp dport {{ {HTTPS_PORT}, 8443 }} dnat ip to {GATEWAY}:{HTTPS_PORT}
        meta l4proto tcp dnat ip to {GATEWAY}:{HTTP_PORT}"""
    return f"""{REMOVE_TABLE}
table {TABLE} {{
    map policies {{ type ipv4_addr : verdict; }}
    map marks {{ type ipv4_addr : mark; }}
    set connections {{ type ipv4_addr; size 65535; flags dynamic; }}
    set rates {{ type ipv4_addr; size 65535; flags dynamic, timeout; timeout 1m; }}
    set lookups {{ type ipv4_addr; size 65535; flags dynamic, timeout; timeout 1m; }}
    {_REFUSE}
    chain destinations {{
        meta nfproto ipv6 goto refuse
        ip daddr {_set([*NEVER_OPEN, *own])} goto refuse
        {_rule_for(opened, "return")}
        ip daddr {_set(PRIVATE)} goto refuse
    }}
    chain limits {{
        update @rates {{ ip saddr limit rate over {_NEW_CONNECTIONS} }} drop
        udp dport {DNS_PORT} ip daddr {GATEWAY} return
        add @connections {{ ip saddr ct count over {MOST_CONNECTIONS} }} goto refuse
    }}
    chain arriving {{
        type filter hook prerouting priority mangle;
        iifname != "link*" accept
        meta nfproto ipv6 drop
        fib saddr . iif oif missing drop
        ct state new ct mark set ip saddr map @marks
        ip daddr != {GATEWAY} ip saddr vmap @policies
    }}
    chain diverting {{
        type nat hook prerouting priority dstnat;
        iifname != "link*" accept
        {to_the_recording if recorded else by_name}
    }}
    chain forward {{
        type filter hook forward priority filter; policy drop;
        iifname "{UPLINK}" ct state established,related accept
        iifname != "link*" drop
        {"goto refuse" if recorded else "meta mark != 0 goto refuse"}
        ct state invalid drop
        jump destinations
        ct state new jump limits
        oifname "{UPLINK}" accept
    }}
    chain input {{
        type filter hook input priority filter; policy drop;
        iifname "lo" accept
        iifname "{UPLINK}" ct state established,related accept
        iifname != "link*" drop
        meta mark {_REFUSED} goto refuse
        ip daddr != {GATEWAY} goto refuse
        ct state new jump limits
        th dport {DNS_PORT} update @lookups {{ ip saddr limit rate over {_LOOKUPS} }} drop
        meta l4proto {{ tcp, udp }} th dport {DNS_PORT} accept
        {"meta l4proto tcp accept" if recorded else "ct status dnat accept"}
        goto refuse
    }}
    chain own_lookups {{
        type nat hook output priority -100;
        meta nfproto ipv4 meta l4proto {{ tcp, udp }} th dport {DNS_PORT} dnat ip to {GATEWAY}
    }}
    chain output {{
        type filter hook output priority filter;
        ip daddr {GATEWAY} meta l4proto {{ tcp, udp }} th dport {DNS_PORT} accept
        ct state new jump destinations
    }}
    chain leaving {{
        type nat hook postrouting priority srcnat;
        oifname "{UPLINK}" masquerade fully-random
    }}
}}
""" + "".join(policy_change(number, OPEN, policy) for number, policy in policies.items())


def policy_change(number: int, old: Policy, new: Policy) -> str:
    """Returns one transaction. A policy sees every packet, so it also ends open connections."""
    chain, address, lines = f"{TABLE} link{number}", link_address(number), []
    if old != OPEN:
        lines += [f"delete element {TABLE} policies {{ {address} }}", f"flush chain {chain}"]
    if new == OPEN:
        return "\n".join([*lines, *[f"delete chain {chain}"] * (old != OPEN), ""])
    web = f"tcp dport {{ {HTTP_PORT}, {HTTPS_PORT} }} meta mark set {_BY_NAME} return"
    rules = (
        _rule_for(new.allowed, "return"),
        _rule_for(new.denied, web) if new.domains else "",
        _rule_for(new.denied, f"meta mark set {_REFUSED}"),
    )
    lines += [f"add chain {chain}", *(f"add rule {chain} {rule}" for rule in rules if rule)]
    lines.append(f"add element {TABLE} policies {{ {address} : jump link{number} }}")
    return "\n".join([*lines, ""])


def marking(number: int) -> str:
    """Marks a link's connections with its number, so that they can be cleared together."""
    return f"add element {TABLE} marks {{ {link_address(number)} : {number} }}"


def tap_rules() -> str:
    """Gives a microVM its link's address. Connections are tracked here too, so they are limited
    here too."""
    return f"""table {TABLE} {{
    {_REFUSE}
    chain forward {{
        type filter hook forward priority filter;
        ct state established,related accept
        iifname != "{TAP_NAME}" drop
        ct state invalid drop
        limit rate over {_NEW_CONNECTIONS} drop
        udp dport {DNS_PORT} ip daddr {GATEWAY} accept
        ct count over {MOST_CONNECTIONS} goto refuse
    }}
    chain input {{
        type filter hook input priority filter;
        goto refuse
    }}
    chain leaving {{
        type nat hook postrouting priority srcnat;
        oifname != "{TAP_NAME}" masquerade fully-random
    }}
}}
"""


def host_rules(opened: Sequence[str], was_forwarding: bool) -> str:
    """The host refuses the hub whatever its addresses become, and turning forwarding on does not
    make it a router for anyone else."""
    single = [each for each in opened if each.endswith("/32")]
    return f"""{REMOVE_TABLE}
table {TABLE} {{
    {_REFUSE}
    chain input {{
        type filter hook input priority filter;
        iifname != "{UPLINK}" accept
        {_rule_for(single, "accept")}
        goto refuse
    }}
    chain forward {{
        type filter hook forward priority filter;
        iifname "{UPLINK}" ip daddr {_set(NEVER_OPEN)} drop
        iifname "{UPLINK}" tcp flags syn tcp option maxseg size set rt mtu
        iifname "{UPLINK}" accept
        oifname "{UPLINK}" ct state established,related accept
        {f'oifname "{UPLINK}" drop' if was_forwarding else "meta nfproto ipv4 drop"}
    }}
    chain leaving {{
        type nat hook postrouting priority srcnat;
        iifname "{UPLINK}" masquerade fully-random
    }}
}}
"""


def _set(ranges: Iterable[str]) -> str:
    return f"{{ {', '.join(map(str, collapse_addresses(map(IPv4Network, ranges))))} }}"


def _rule_for(ranges: Sequence[str], action: str) -> str:
    return f"ip daddr {_set(ranges)} {action}" if ranges else ""
