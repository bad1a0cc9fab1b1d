"""The contracts that Veilsum has released. All have one ABI, and a federation keeps its own for life."""

import hashlib
import re

# The length and SHA-256 of each creation bytecode, oldest first. Never take one out.
RELEASED = (
    (23011, "9c050ba3c04061c0a89fd71daa82178b00717108fa5ea14fce1fc613548fe8bc"),
    (26741, "088f0b6dc36a3e32f5932f8f247ce38eeee923cca10287db7c464ff39fba04a5"),
)


_IMMUTABLE = re.compile(rb"(?<=\x7f)\0{32}")  # a PUSH32 that the constructor fills in
_OPENING_BYTES = 64


def release_of(creation_code: bytes) -> int | None:
    """Its place among the releases. The constructor's arguments may follow the bytecode."""
    hashes = [hashlib.sha256(creation_code[:length]).hexdigest() == sha256 for length, sha256 in RELEASED]
    return hashes.index(True) if any(hashes) else None


def is_released(creation_code: bytes) -> bool:
    return release_of(creation_code) is not None


def deploys(creation_code: bytes, code: bytes) -> bool:
    """Whether a release leaves that code on chain. It carries it whole, up to the constructor's constants."""
    release = release_of(creation_code)
    bytecode = b"" if release is None else creation_code[: RELEASED[release][0]]
    if (start := bytecode.find(code[:_OPENING_BYTES])) <= 0 or 2 * len(code) < len(bytecode):
        return False
    template, blanked = bytecode[start : start + len(code)], bytearray(code)
    for gap in _IMMUTABLE.finditer(template):
        blanked[gap.start() : gap.end()] = gap[0]
    return blanked == template
