"""`veilsum keys`."""

from pathlib import Path

from eth_utils.address import to_checksum_address

from veilsum.member.home import Home


def make_key(*, password: str, imported: str | Path | None = None, home: str | Path | None = None) -> str:
    """Make a key, or import one from a keystore or a file of hex digits, and return its address."""
    Home.at(home).keep_key(password, Path(imported) if imported else None)
    return address(home=home)


def auditor_code(*, password: str, home: str | Path | None = None) -> str:
    """What validators need to grant this home's key access to a federation's record. It is no secret."""
    from veilsum.member import granting  # imports web3

    return granting.auditor_code(Home.at(home).unlock(password))


def address(*, home: str | Path | None = None) -> str:
    """The address of the home's key."""
    return to_checksum_address(Home.at(home).address())
