"""The one adapter over ipfshttpclient, which is unmaintained.

It uses the library's transport and not its commands, which drop options that we rely on.
"""

import hashlib
import re
import socket
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, BinaryIO

import requests
import urllib3
from ipfshttpclient import exceptions, http_requests, multipart, requests_wrapper

from veilsum.errors import InputError, ServiceError
from veilsum.ipfs.addresses import MAX_ADDRESSES_PER_PEER, by_peer, is_dialable
from veilsum.ipfs.peering import Peering, RefusedError
from veilsum_aggregator.model.messages import BlobRef

# Whatever is left out here comes from the node's own configuration, and may change the CID.
_IMPORT_OPTIONS = {
    "cid-version": "1",
    "cid-base": "base32",
    "hash": "sha2-256",
    "raw-leaves": "true",
    "chunker": "size-1048576",
    "trickle": "false",
    "max-file-links": "1024",
    "inline": "false",
    "wrap-with-directory": "false",
}
# What those options give: a raw block (bafkrei) or a tree of them (bafybei), named by a SHA-256.
_CID = re.compile(r"baf(?:kre|ybe)i[a-z2-7]{52}")
_LOOPBACK = re.compile(r"/ip4/127\.|/ip6/::1/|/dns[46]?/localhost/|/unix/")
_CANNOT_WRITE = re.compile(r"no space left|quota exceeded|file too large|read-only file system", re.I)
_CHUNK_BYTES = 1 << 20
_MOST_LEFT_BYTES = 4096
_ADD_IDLE_TIMEOUT_S = 120
_COMMAND_TIMEOUT_S = 30
_COLLECTION_TIMEOUT_S = 600
# Kubo's own timeout should fire first, since it also ends the search for the blocks.
_TIMEOUT_GRACE_S = 1


class BlobUnavailableError(ServiceError):
    """Our node works, but the blob is unknown, slow, or not what its sender described."""


class _SourceError(Exception):
    """Carries its cause past the HTTP libraries, which would take an OSError for a fault of the connection."""


class _UnchunkedConnection(requests_wrapper.HTTPConnection):  # type: ignore[misc]
    """Under HTTP/1.1 Kubo frames every 16 KiB of a blob, and taking that apart costs more than the rest together."""

    _http_vsn, _http_vsn_str = 10, "HTTP/1.0"

    def connect(self) -> None:
        super().connect()
        self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, _CHUNK_BYTES // 4)  # or each of them would wake us


class _UnchunkedPool(requests_wrapper.HTTPConnectionPool):  # type: ignore[misc]
    ConnectionCls = _UnchunkedConnection


class Kubo:
    """A client of the Kubo RPC API at `[USER:PASSWORD@]MULTIADDR`.

    Threads may share one; a forked process needs its own.
    """

    def __init__(self, api: str) -> None:
        credentials, _, self._api = api.rpartition("@")
        self._database_failed = False
        self._peering = Peering(self._command)
        self._transport, self._reading = _transport(self._api, credentials), _transport(self._api, credentials)
        for adapter in self._reading._session.adapters.values():
            pools = adapter.poolmanager.pool_classes_by_scheme
            pools |= {scheme: _UnchunkedPool for scheme in pools if not scheme.startswith("https")}

    def close(self) -> None:
        self._transport.close_session()
        self._reading.close_session()

    def add(self, chunks: Iterable[bytes]) -> str:
        """Store and pin the bytes, and return their CID, which is the same on every node."""
        body, headers = multipart.stream_bytes(_tagging_errors(chunks), chunk_size=_CHUNK_BYTES)
        try:
            replies = self._transport.request(
                "/add",
                opts={**_IMPORT_OPTIONS, "pin": "true", "progress": "false"},
                data=body,
                headers=headers,
                decoder="json",
                timeout=_ADD_IDLE_TIMEOUT_S,
            )
        except _SourceError as error:
            raise error.args[0] from error.args[0].__cause__
        except (exceptions.Error, requests.RequestException) as error:
            raise self._node_failure(error) from error
        if not replies:  # The reason is in an HTTP trailer, which the library does not read.
            raise self._node_failure("it stored nothing, perhaps for lack of disk space")
        cid = str(replies[-1]["Hash"])
        try:  # So is a failure to pin. Asking is cheaper than pinning again, which reads every block.
            self._command("/pin/ls", cid, opts={"type": "recursive"})
        except RefusedError:
            self.pin(cid, _ADD_IDLE_TIMEOUT_S)
        return cid

    def download(self, cid: str, size: int, sha256: bytes, target: BinaryIO, timeout_s: float) -> None:
        """Write the blob to `target`, or raise BlobUnavailableError, after which what was written is worthless."""
        deadline = time.monotonic() + timeout_s
        digest = hashlib.sha256()
        received = 0
        # One byte more than promised is enough to tell that a blob is too long.
        with self._peering.clearing_stalls(lambda: received), closing(self._cat(cid, size + 1, timeout_s)) as chunks:
            for chunk in chunks:
                received += len(chunk)
                if received > size:
                    raise BlobUnavailableError(f"{cid} is longer than the {size} bytes that its sender declared.")
                if time.monotonic() > deadline:
                    raise BlobUnavailableError(f"{cid} did not arrive within {timeout_s:g} s.")
                digest.update(chunk)
                target.write(chunk)
        if received < size:  # A failure in mid-stream looks like a short success.
            raise BlobUnavailableError(f"{cid} ended after {received} of {size} bytes.")
        if digest.digest() != sha256:
            raise BlobUnavailableError(f"{cid} does not have the SHA-256 that its sender declared.")

    def has(self, blob: BlobRef, search_s: float) -> bool:
        """Whether the node holds the blob's first block, or gets it from another in that time."""
        options = {"offline": "false" if search_s else "true"}
        with suppress(RefusedError):
            timeout_s = search_s or _COMMAND_TIMEOUT_S
            return bool(
                _CID.fullmatch(blob.cid) and self._command("/block/stat", blob.cid, timeout_s=timeout_s, opts=options)
            )
        return False

    def pin(self, cid: str, timeout_s: float) -> None:
        """Keep a blob that `download` has verified."""
        _require_cid(cid)
        with self._blaming_blob_or_node(cid):
            # Offline, because pinning has no size limit and a tree may link to blocks that reading it never needed.
            replies = self._transport.request(
                "/pin/add",
                [cid],
                opts={"timeout": _duration(timeout_s)},
                offline=True,
                decoder="json",
                timeout=max(timeout_s, 0) + _TIMEOUT_GRACE_S,
            )
        if not replies:
            raise BlobUnavailableError(f"{cid} was not pinned within {timeout_s:g} s.")

    def unpin(self, cids: Iterable[str]) -> None:
        """Let `collect_garbage` delete the blobs, whether or not they were pinned."""
        for cid in filter(_CID.fullmatch, cids):
            try:
                self._command("/pin/rm", cid)
            except RefusedError as error:
                if "not pinned" not in str(error):
                    raise

    def collect_garbage(self) -> None:
        """Delete every block that no pin needs, even of a blob between `download` and `pin`, or of another program."""
        for reply in self._command("/repo/gc", timeout_s=_COLLECTION_TIMEOUT_S, opts={"stream-errors": "true"}):
            if reply.get("Error"):
                raise self._node_failure(reply["Error"])

    def leave(self, name: str, data: bytes) -> None:
        """A few bytes in the node's own files, for another of its users."""
        body, headers = multipart.stream_bytes(data)
        options = {"create": "true", "truncate": "true"}
        try:
            self._transport.request(
                "/files/write", [f"/{name}"], opts=options, data=body, headers=headers, timeout=_COMMAND_TIMEOUT_S
            )
        except (exceptions.Error, requests.RequestException) as error:
            raise self._node_failure(error) from error

    def left(self, name: str) -> bytes:
        """Nothing, if nothing was."""
        try:
            options = {"count": str(_MOST_LEFT_BYTES)}
            return bytes(self._transport.request("/files/read", [f"/{name}"], opts=options, timeout=_COMMAND_TIMEOUT_S))
        except exceptions.ErrorResponse:
            return b""
        except (exceptions.Error, requests.RequestException) as error:
            raise self._node_failure(error) from error

    def stop_if_broken(self) -> None:
        """Once a write to Kubo's database has failed, as on a full disk, all do until the node is started again."""
        if self._database_failed:
            self._database_failed = False
            self._command("/shutdown")

    def peer_id(self) -> str:
        return str(self._command("/id")[0]["ID"])

    def addresses(self) -> list[str]:
        """Where other nodes can dial this one. Loopback is named only if it listens nowhere else."""
        announced = self._command("/id")[0]["Addresses"] or []
        usable = sorted(address for address in announced if is_dialable(address))
        return ([address for address in usable if not _LOOPBACK.match(address)] or usable)[:MAX_ADDRESSES_PER_PEER]

    def connected(self) -> set[str]:
        """The ids of the peers that have a connection with this node."""
        return self._peering.connected()

    def is_online(self) -> bool:
        return self._peering.is_online()

    def peer_with(self, addresses: Iterable[str]) -> None:
        """Stay connected to these peers, skipping unusable addresses. Call it every few seconds to redial promptly."""
        wanted = by_peer(addresses)
        wanted.pop(self.peer_id(), None)
        self._peering.keep(wanted)

    def _command(
        self, path: str, *arguments: str, timeout_s: float = _COMMAND_TIMEOUT_S, opts: dict[str, str] | None = None
    ) -> Any:
        try:
            return self._transport.request(
                path,
                arguments,
                opts={**(opts or {}), "timeout": _duration(timeout_s)},
                decoder="json",
                timeout=timeout_s + _TIMEOUT_GRACE_S,
            )
        except exceptions.ErrorResponse as error:
            self._blame_disk(error)
            raise RefusedError(f"The IPFS node at {self._api} refused {path}: {error}. Check its log.") from error
        except (exceptions.Error, requests.RequestException) as error:
            raise self._node_failure(error) from error

    def _cat(self, cid: str, limit: int, timeout_s: float) -> Generator[bytes, None, None]:
        _require_cid(cid)
        query = {"arg": cid, "length": str(limit), "timeout": _duration(timeout_s), "progress": "false"}
        options = {"auth": None, "data": None, "headers": {"Connection": "close"}, "chunk_size": None}
        with self._blaming_blob_or_node(cid):
            (reply, *_), _ = self._reading._request(
                "POST", "cat", list(query.items()), timeout=max(timeout_s, 0) + _TIMEOUT_GRACE_S, **options
            )
            with reply:
                yield from iter(lambda: reply.raw.read1(_CHUNK_BYTES, decode_content=True), b"")

    @contextmanager
    def _blaming_blob_or_node(self, cid: str) -> Iterator[None]:
        try:
            yield
        # The library converts errors only until the reply begins, so one from beneath it means a broken stream.
        except (exceptions.ErrorResponse, requests.RequestException, urllib3.exceptions.HTTPError) as error:
            self._blame_disk(error)
            self._require_alive()  # A node that has died must not count against the blob's sender.
            raise BlobUnavailableError(f"{cid} is unavailable: {error}") from error
        except exceptions.Error as error:
            if isinstance(error.__cause__, requests.ReadTimeout):
                raise BlobUnavailableError(f"{cid} did not arrive in time.") from error
            raise self._node_failure(error) from error

    def _require_alive(self) -> None:
        try:
            self.peer_id()
        except ServiceError as error:
            if isinstance(error.__cause__, exceptions.ConnectionError):
                raise

    def _blame_disk(self, error: Exception) -> None:
        if _CANNOT_WRITE.search(str(error)):
            self._database_failed |= "/datastore/" in str(error)
            raise ServiceError(
                f"The IPFS node at {self._api} cannot write: {error}. "
                "Free its disk, and restart the node if you run it yourself."
            ) from error

    def _node_failure(self, cause: object) -> ServiceError:
        return ServiceError(f"Cannot use the IPFS node at {self._api}: {cause}. Check that Kubo is running there.")


def _transport(api: str, credentials: str) -> Any:
    user, _, password = credentials.partition(":")
    try:
        transport = http_requests.ClientSync(api, "api/v0", auth=(user, password) if credentials else None)
    except exceptions.AddressError as error:
        raise InputError(f"{api!r} is not an IPFS API address. Give one like /ip4/127.0.0.1/tcp/5001.") from error
    transport.open_session()
    transport._session.trust_env = not _LOOPBACK.match(api)  # No proxy can reach our loopback.
    # The library passes an option that urllib3 has dropped, and warns about.
    transport._session.get_adapter("http://").poolmanager.connection_pool_kw.pop("strict")
    return transport


def _require_cid(cid: str) -> None:
    # Kubo would resolve a path or an IPNS name just as well.
    if not _CID.fullmatch(cid):
        raise BlobUnavailableError(f"{cid[:80]!r} is not a base32 CIDv1 of a file.")


def _duration(seconds: float) -> str:
    return f"{max(round(seconds * 1000), 1)}ms"


def _tagging_errors(chunks: Iterable[bytes]) -> Iterator[bytes]:
    try:
        yield from chunks
    except Exception as error:
        raise _SourceError(error) from error
