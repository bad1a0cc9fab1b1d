"""Finds the outside programs: a suitable one on PATH, or else a pinned version fetched once into the cache."""

import hashlib
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

import platformdirs
from filelock import FileLock, Timeout

from veilsum.errors import ServiceError
from veilsum.testnet.processes import inherited_environment

Progress = Callable[[str], None]
Program = Literal["node", "ganache", "anvil", "kubo"]

_NODE_MAJOR = "22"
_GANACHE_VERSION = "7.9.2"
_ANVIL_VERSION = "1.7.1"
_KUBO_VERSION = "0.40.1"

_OLDEST_SUITABLE: dict[Program, tuple[int, int]] = {
    "node": (18, 0),
    "ganache": (7, 9),
    "anvil": (1, 7),
    "kubo": (0, 40),
}
_NPM_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "arm64": "arm64"}

_VERSION_TIMEOUT_S = 10
_FETCH_TIMEOUT_S = 900


def cache_folder() -> Path:
    return Path(os.environ.get("VEILSUM_CACHE") or platformdirs.user_cache_dir("veilsum")).expanduser().absolute()


def find(name: Program, progress: Progress) -> Path:
    """Return a program's executable or, for ganache, the package folder for Node.js to load."""
    if sys.platform not in ("linux", "darwin"):
        raise ServiceError(f"The local testnet cannot run on {sys.platform}. Use Linux, macOS or WSL2.")
    match name:
        case "node":
            return node_path(progress)
        case "ganache":
            return _ganache_package(progress)
        case "anvil":
            return _anvil_path(progress)
        case "kubo":
            return _kubo_path(progress)


def node_path(progress: Progress) -> Path:
    """Return a Node.js executable that has npm beside it."""
    # Asking for a sibling also passes over the Windows npm that WSL puts on PATH.
    for node in _on_path("node"):
        if shutil.which("npm", path=node.parent) and _is_suitable("node", _reported_version(node)):
            return node
    return _conda_package("nodejs", _NODE_MAJOR, progress) / "bin" / "node"


def npm_packages(specs: Sequence[str], progress: Progress) -> Path:
    """Return a cached folder whose node_modules holds the packages, each given as `name@version`."""
    digest = hashlib.sha256(" ".join(sorted(specs)).encode()).hexdigest()[:16]

    def install(staging: Path, _destination: Path) -> None:
        _npm_install(node_path(progress), specs, staging)

    return _cached(f"npm-{digest}", f"{', '.join(specs)} from npm", install, progress)


def _ganache_package(progress: Progress) -> Path:
    # `ganache --version` takes a second, so read the manifest of the package that the command links into.
    for command in _on_path("ganache"):
        package = command.resolve().parent.parent.parent  # from dist/node/cli.js
        try:
            manifest = json.loads((package / "package.json").read_bytes())
        except (OSError, ValueError):
            continue
        if manifest.get("name") == "ganache" and _is_suitable("ganache", manifest.get("version", "")):
            return package
    return npm_packages([f"ganache@{_GANACHE_VERSION}"], progress) / "node_modules" / "ganache"


def _anvil_path(progress: Progress) -> Path:
    for anvil in _on_path("anvil"):
        if _is_suitable("anvil", _reported_version(anvil)):
            return anvil
    architecture = _NPM_ARCHITECTURES.get(platform.machine())
    if architecture is None:
        raise ServiceError(f"npm has no anvil for {platform.machine()}. Put anvil on PATH, or use ganache.")
    package = f"@foundry-rs/anvil-{sys.platform}-{architecture}"
    return npm_packages([f"{package}@{_ANVIL_VERSION}"], progress) / "node_modules" / package / "bin" / "anvil"


def _kubo_path(progress: Progress) -> Path:
    for kubo in _on_path("ipfs"):
        if _is_suitable("kubo", _reported_version(kubo)):
            return kubo
    return _conda_package("kubo", _KUBO_VERSION, progress) / "bin" / "ipfs"


def _on_path(command: str) -> Iterator[Path]:
    for folder in os.get_exec_path():
        if found := shutil.which(command, path=folder):
            yield Path(found).absolute()


def _reported_version(program: Path) -> str:
    try:
        return subprocess.check_output(
            [program, "--version"],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            errors="replace",
            timeout=_VERSION_TIMEOUT_S,
        )
    except (OSError, subprocess.SubprocessError):
        return ""


def _is_suitable(name: Program, version_text: str) -> bool:
    version = re.search(r"(\d+)\.(\d+)\.\d+", version_text)
    return version is not None and (int(version[1]), int(version[2])) >= _OLDEST_SUITABLE[name]


def _cached(key: str, description: str, install: Callable[[Path, Path], None], progress: Progress) -> Path:
    """Return the cache's folder for `key`, first calling `install(staging, destination)` if it is missing.

    The folder appears by a rename, so one that exists is complete.
    """
    cache = cache_folder()
    # A home folder may be shared by machines of different kinds.
    programs = cache / f"programs-{sys.platform}-{platform.machine()}"
    destination = programs / key
    try:
        if destination.exists():
            return destination
        progress(f"Fetching {description} (first use only)")
        programs.mkdir(parents=True, exist_ok=True)
        with FileLock(programs / f"{key}.lock", timeout=2 * _FETCH_TIMEOUT_S):
            if not destination.exists():
                for abandoned in programs.glob(f"{key}.partial-*"):
                    shutil.rmtree(abandoned, ignore_errors=True)
                with tempfile.TemporaryDirectory(
                    prefix=f"{key}.partial-", dir=programs, ignore_cleanup_errors=True
                ) as scratch:
                    staging = Path(scratch, key)
                    staging.mkdir()
                    install(staging, destination)
                    staging.rename(destination)
    except Timeout as error:
        raise ServiceError(f"Another run is still fetching {description}. Stop it, or try again later.") from error
    except OSError as error:
        raise ServiceError(
            f"Cannot install {description}: {error}. Set VEILSUM_CACHE to a writable folder with free space."
        ) from error
    return destination


def _npm_install(node: Path, specs: Sequence[str], folder: Path) -> None:
    flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier", "--loglevel=error"]
    _run_installer(
        [node.with_name("npm"), "install", *flags, "--prefix", folder, "--", *specs],
        {"PATH": os.pathsep.join([str(node.parent), *os.get_exec_path()])},  # npm runs under the first node on PATH.
        f"npm could not fetch {', '.join(specs)}. Check the network and npm's registry and proxy settings.",
    )


def _conda_package(package: str, version: str, progress: Progress) -> Path:
    description = f"{package} {version} from conda-forge"

    def install(staging: Path, destination: Path) -> None:
        script = Path(__file__).with_name("conda_forge.py")
        _run_installer(
            [sys.executable, "-P", script, f"{package} {version}.*", staging, destination],
            {},
            f"Could not fetch {description}. Check the network, or install {package} {version} or later on PATH.",
        )

    return _cached(f"{package}-{version}", description, install, progress)


def _run_installer(command: Sequence[str | Path], environment: Mapping[str, str], failure: str) -> None:
    try:
        subprocess.run(
            command,
            env={**inherited_environment(), **environment},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_FETCH_TIMEOUT_S,
            check=True,
        )
    except subprocess.TimeoutExpired as error:
        raise ServiceError(f"{failure}\nIt did not finish in {_FETCH_TIMEOUT_S} s.") from error
    except subprocess.CalledProcessError as error:
        raise ServiceError(f"{failure}\n{error.stderr.strip()}") from error
