"""A member's own lasting Kubo, in a private swarm that only holders of the secret can enter."""

import base64
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from veilsum.errors import InputError, ServiceError
from veilsum.ipfs.kubo import Kubo
from veilsum.testnet import kubo_daemon
from veilsum.testnet.folders import claim, replace_file
from veilsum.testnet.ports import require_free
from veilsum.testnet.processes import ProcessGroup, Service
from veilsum.testnet.programs import Progress, find
from veilsum.threads import alongside

_SECRET_BYTES = 32
_ATTACH_TIMEOUT_S = 120
_POLL_S = 0.05
_WATCH_S = 0.25
_LONGEST_RESTART_PAUSE_S = 20

_SMALL_PRIVATE_SWARM: kubo_daemon.Settings = {
    "AutoNAT.ServiceMode": "disabled",
    "Experimental.Libp2pStreamMounting": True,  # which carries messages to a relay that batches them
    # Ask every peer for every block at once, and not only those that have answered before.
    "Internal.Bitswap.BroadcastControl.Enable": False,
    # A member's address may be a name, which can resolve to what `peer_with` would have refused.
    "Swarm.AddrFilters": [
        "/ip4/0.0.0.0/ipcidr/8",
        "/ip4/169.254.0.0/ipcidr/16",
        "/ip4/224.0.0.0/ipcidr/3",
        "/ip6/::/ipcidr/128",
        "/ip6/fe80::/ipcidr/10",
        "/ip6/ff00::/ipcidr/8",
    ],
    "Swarm.ConnMgr.Type": "none",
    "Swarm.EnableHolePunching": False,
    "Swarm.RelayClient.Enabled": False,
    "Swarm.RelayService.Enabled": False,
    "Swarm.Transports.Network": {"TCP": True}
    | dict.fromkeys(["QUIC", "Relay", "WebRTCDirect", "WebTransport", "Websocket"], False),
    # Noise encrypts instead. TLS has dated certificates, which would shut out a member whose clock is wrong.
    "Swarm.Transports.Security": {"TLS": False},
    "Version.SwarmCheckEnabled": False,
}


class _Running(msgspec.Struct, frozen=True):
    """What the daemon's owner leaves for other callers."""

    api: str
    listen: str | None
    swarm_secret: bytes


@contextmanager
def own_node(repo: Path, swarm_secret: bytes, listen: str | None, progress: Progress) -> Iterator[str]:
    """Run the node kept in `repo`, and yield `USER:PASSWORD@MULTIADDR` for `Kubo`. Do not log that.

    `listen` is "HOST:PORT", or None for outbound connections only. If another caller runs the node already, this one
    shares it for as long as that caller keeps it.
    """
    if len(swarm_secret) != _SECRET_BYTES:
        raise InputError(f"A swarm secret has {_SECRET_BYTES} bytes, not {len(swarm_secret)}. Check the invitation.")
    find("kubo", progress)  # A first fetch could outlast the patience of a caller that waits for us.
    note = repo / "running.json"
    deadline = time.monotonic() + _ATTACH_TIMEOUT_S
    while time.monotonic() < deadline:
        with claim(repo) as group:
            if group is not None:
                note.unlink(missing_ok=True)
                with _running(group, repo, swarm_secret, listen, progress) as api:
                    replace_file(note, msgspec.json.encode(_Running(api, listen, swarm_secret)))
                    try:
                        yield api
                    finally:
                        note.unlink(missing_ok=True)
                return
        if running := _answering(note):
            if running.swarm_secret != swarm_secret:
                raise InputError(f"The IPFS node in {repo} is running for another federation. Use another folder.")
            if listen not in (None, running.listen):
                raise InputError(
                    f"The IPFS node in {repo} is running, but not on {listen}. Stop the command that runs it first."
                )
            yield running.api
            return
        time.sleep(_POLL_S)
    raise ServiceError(f"Another command has the IPFS node in {repo}, which does not answer. Stop that command.")


@contextmanager
def _running(
    group: ProcessGroup, repo: Path, swarm_secret: bytes, listen: str | None, progress: Progress
) -> Iterator[str]:
    # The API is admin access, and loopback is open to every user of the machine.
    credentials = f"veilsum:{secrets.token_hex(16)}"
    authorization = {"AuthSecret": f"basic:{credentials}", "AllowedPaths": ["/api/v0"]}
    swarm = [] if listen is None else [_swarm_address(listen)]
    settings = {
        **_SMALL_PRIVATE_SWARM,
        "Addresses.Swarm": swarm,
        "API.Authorizations": {"veilsum": authorization},
    }
    swarm_key = b"/key/swarm/psk/1.0.0/\n/base16/\n" + base64.b16encode(swarm_secret)

    def start() -> Service:
        return kubo_daemon.start_lasting(group, repo / "kubo", settings, swarm_key, progress)

    daemon = start()
    # A restart takes the same ports, since our clients and the other members know them.
    settings["Addresses.API"] = api = kubo_daemon.wait_for_api(daemon)
    settings["Addresses.Swarm"] = [f"{at.rpartition('/')[0]}/{kubo_daemon.swarm_port(daemon)}" for at in swarm]
    with _restarting(daemon, start, progress):
        yield f"{credentials}@{api}"


@contextmanager
def _restarting(daemon: Service, start: Callable[[], Service], progress: Progress) -> Iterator[None]:
    def watch(done: threading.Event) -> None:
        nonlocal daemon
        pause_s = _WATCH_S
        while not done.wait(pause_s):
            if (status := daemon.process.poll()) is None:
                pause_s = _WATCH_S
                continue
            progress(f"The IPFS node stopped with status {status}. Starting it again.")
            pause_s = min(2 * pause_s, _LONGEST_RESTART_PAUSE_S)
            try:
                daemon = start()
                kubo_daemon.wait_for_api(daemon)
            except (ServiceError, InputError, OSError) as error:
                progress(str(error))
                daemon.process.kill()

    with alongside(watch, "veilsum-ipfs-restart"):  # which can wait for it, since a start has a deadline
        yield


def _swarm_address(listen: str) -> str:
    host, _, port = listen.rpartition(":")
    if not host or not port.isdecimal():
        raise InputError(f"{listen!r} is not an address to listen on. Give HOST:PORT, such as 0.0.0.0:4001.")
    address = require_free(host, int(port))
    return f"/ip{address.version}/{address}/tcp/{int(port)}"


def _answering(note: Path) -> _Running | None:
    try:
        running = msgspec.json.decode(note.read_bytes(), type=_Running)
        with closing(Kubo(running.api)) as kubo:
            kubo.peer_id()
    except (FileNotFoundError, ServiceError):
        return None
    return running
