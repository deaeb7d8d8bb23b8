"""Stops the lab's Salt processes from making DNS queries.

Salt's core grains look up the machine's own name, and no setting turns that off.
"""

import socket
from typing import Any

_getaddrinfo = socket.getaddrinfo


def _numeric_only(
    host: bytes | str | None,
    port: bytes | str | int | None,
    family: int = 0,
    type: int = 0,
    proto: int = 0,
    flags: int = 0,
) -> Any:
    return _getaddrinfo(host, port, family, type, proto, flags | socket.AI_NUMERICHOST)


def _localhost(name: str = "") -> str:
    return "localhost"


socket.getaddrinfo = _numeric_only
socket.getfqdn = _localhost
