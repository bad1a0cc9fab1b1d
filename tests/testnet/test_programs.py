import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from veilsum.errors import ServiceError
from veilsum.testnet.programs import find, node_path, npm_packages


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def write_ganache(prefix, version):
    package = prefix / "lib/node_modules/ganache"
    script = write_script(package / "dist/node/cli.js", "exit 1")
    (package / "package.json").write_text(json.dumps({"name": "ganache", "version": version}))
    (prefix / "ganache").symlink_to(script)
    return package


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VEILSUM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def install_npm(tmp_path, monkeypatch):
    """Puts an npm on PATH that runs the given shell code, with `$prefix` set to the folder to install in."""
    write_script(tmp_path / "bin/node", "echo v22.0.0")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    find_prefix = 'while [ "$1" != --prefix ]; do shift; done; prefix=$2'
    return lambda body: write_script(tmp_path / "bin/npm", f"{find_prefix}\n{body}")


@pytest.mark.parametrize(
    ("name", "command", "old", "new"),
    [
        ("kubo", "ipfs", "ipfs version 0.9.1", "ipfs version 0.41.0"),
        ("anvil", "anvil", "anvil 0.2.0 (5ac78a9)", "anvil Version: 1.10.0-stable"),
        ("node", "node", "v16.20.2", "v18.0.0"),
    ],
)
def test_first_suitable_program_on_path_is_used(name, command, old, new, tmp_path, monkeypatch, cache):
    scripts = {"old": f"echo '{old}'", "broken": f"echo '{new}'; exit 1", "new": f"echo '{new}'"}
    for folder, body in scripts.items():
        write_script(tmp_path / folder / command, body)
        write_script(tmp_path / folder / "npm", "")
    monkeypatch.setenv("PATH", ":".join(str(tmp_path / folder) for folder in scripts))
    assert find(name, pytest.fail) == tmp_path / "new" / command
    assert not cache.exists()


def test_node_without_npm_is_passed_over(tmp_path, monkeypatch):
    write_script(tmp_path / "alone/node", "echo v22.0.0")
    write_script(tmp_path / "both/npm", "")
    node = write_script(tmp_path / "both/node", "echo v22.0.0")
    monkeypatch.setenv("PATH", f"{tmp_path / 'alone'}:{tmp_path / 'both'}")
    assert node_path(pytest.fail) == node


def test_ganache_on_path_is_judged_without_running_it(tmp_path, monkeypatch):
    write_ganache(tmp_path / "old", "7.0.4")
    package = write_ganache(tmp_path / "new", "7.9.1")
    monkeypatch.setenv("PATH", f"{tmp_path / 'old'}:{tmp_path / 'new'}")
    assert find("ganache", pytest.fail) == package.resolve()


def test_kubo_is_fetched_once_when_the_one_on_path_is_too_old(tmp_path, monkeypatch, cache):
    write_script(tmp_path / "bin/ipfs", "echo ipfs version 0.4.23")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    lines = []
    kubo = find("kubo", lines.append)
    assert lines == ["Fetching kubo 0.40.1 from conda-forge (first use only)"]
    assert kubo.is_relative_to(cache)
    assert "0.40.1" in subprocess.check_output([kubo, "--version"], text=True)
    assert find("kubo", pytest.fail) == kubo


def test_failed_fetch_is_explained_and_leaves_nothing_to_be_mistaken_for_a_success(install_npm, cache):
    install_npm('touch "$prefix/half"; echo "registry is down" >&2; exit 1')
    with pytest.raises(ServiceError, match=r"(?s)could not fetch left@1\.0\.0.*registry is down"):
        npm_packages(["left@1.0.0"], print)
    install_npm('touch "$prefix/whole"')
    assert [path.name for path in npm_packages(["left@1.0.0"], print).iterdir()] == ["whole"]


def test_remains_of_a_killed_fetch_are_removed(install_npm, cache):
    install_npm('touch "$prefix/whole"')
    folder = npm_packages(["left@1.0.0"], print)
    remains = folder.rename(f"{folder}.partial-killed")
    assert (npm_packages(["left@1.0.0"], print) / "whole").exists()
    assert not remains.exists()


def test_simultaneous_runs_fetch_once(install_npm, cache, tmp_path):
    install_npm(f"echo fetched >> '{tmp_path}/calls'; sleep 0.2")
    with ThreadPoolExecutor(3) as pool:
        folders = set(pool.map(lambda _: npm_packages(["left@1.0.0"], print), range(3)))
    assert len(folders) == 1
    assert (tmp_path / "calls").read_text() == "fetched\n"


def test_unusable_cache_names_the_remedy(cache):
    cache.write_text("a file, not a folder")
    with pytest.raises(ServiceError, match="VEILSUM_CACHE"):
        npm_packages(["left@1.0.0"], print)
