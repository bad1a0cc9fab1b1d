import shutil
from contextlib import closing

import pytest

from chain.provider import Provider
from federations import finished


@pytest.fixture(autouse=True)
def _empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("VEILSUM_HOME", str(tmp_path / "no-home"))


@pytest.fixture(scope="module")
def honest(found):
    """Three rounds after the preparation, with six validators for the five seats and a term of two rounds."""
    rehearsal = finished(found(validators=6, peers=7, rounds=3, term_rounds=2))
    rehearsal.withdraw_all()
    return rehearsal


@pytest.fixture
def copy(honest, tmp_path):
    return shutil.copytree(honest.out, tmp_path / "run")


@pytest.fixture
def provider(net):
    with closing(Provider(net.rpc_url)) as started:
        yield started


@pytest.fixture(scope="session")
def on_chain(net):
    """The arguments that reach a rehearsal by its address."""

    def access(rehearsal):
        return {"rpc": net.rpc_url, "ipfs": net.ipfs_api, "viewing_key": rehearsal.out / "viewing.key"}

    return access
