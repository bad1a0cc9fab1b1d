"""Where a service may listen. The services' own complaints about that are obscure."""

import errno
import socket
from ipaddress import IPv4Address, IPv6Address, ip_address

from veilsum.errors import InputError


def require_free(host: str, port: int) -> IPv4Address | IPv6Address:
    """Return the host's address, if a server could listen there now. Port 0 means any."""
    if not 0 <= port <= 65535:
        raise InputError(f"{port} is not a port. Give a number from 1 to 65535, or 0 for any free one.")
    try:
        # IPv4 first, since that is what "localhost" means to most clients.
        family, _, _, _, address = min(socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM))
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(address)
    except (OSError, UnicodeError) as error:
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            raise InputError(f"Port {port} on {host} is in use. Stop what uses it, or choose another port.") from error
        raise InputError(
            f"Cannot listen on {host!r}, port {port}: {error}. Give an address of this machine and a port above 1023."
        ) from error
    return ip_address(address[0])
