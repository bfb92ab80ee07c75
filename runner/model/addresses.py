"""Reads the address to listen at, and the list of a fleet's hosts."""

import os
import re
from pathlib import Path

from runner.model.errors import BadInput
from runner.model.text import read_text

AGENT_PORT = 49900
DEFAULT_LISTEN = f"127.0.0.1:{AGENT_PORT}"
MAX_HOSTS = 4096

Address = tuple[str, int]


def listen_address(text: str) -> Address:
    found = re.fullmatch(r"(?:(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*)):)?([0-9]{1,5})", text.strip())
    if not found or int(found[3]) > 65535:
        raise BadInput(
            f"--listen cannot be {text[:80]!r}.", f"Give HOST:PORT, as {DEFAULT_LISTEN}."
        )
    return found[1] or found[2] or "127.0.0.1", int(found[3])


def read_hosts(source: str, port: int = AGENT_PORT) -> list[Address]:
    """Reads HOST or HOST:PORT entries, from the file `source` or else from the text itself. Commas,
    semicolons or white space separate them, and # starts a comment."""
    is_file = "/" in source or source.lower().endswith((".txt", ".csv")) or os.path.lexists(source)
    text = read_text(Path(source), limit_mib=1) if is_file else source
    hosts: dict[Address, None] = {}
    for entry in re.findall(r"[^\s,;]+", re.sub(r"#.*", "", text)):
        found = re.fullmatch(r"([a-z0-9][a-z0-9.-]{0,252})(?::([0-9]{1,5}))?", entry.lower())
        if not found or not 0 < int(found[2] or port) < 65536:
            raise BadInput(
                f"{entry[:80]!r} is not a host{f' in {source}' * is_file}.",
                "Give a name or an IPv4 address, with :PORT if it is not the default.",
            )
        hosts[found[1], int(found[2] or port)] = None
        if len(hosts) > MAX_HOSTS:
            raise BadInput(f"A fleet has at most {MAX_HOSTS:,} hosts.", "Make several fleets.")
    if not hosts:
        raise BadInput(f"{source[:200]!r} names no host.", "Give one host on each line.")
    return [*hosts]
