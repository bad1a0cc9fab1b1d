import json

import pytest
from eth_account import Account

from veilsum import api
from veilsum.cli.main import main
from veilsum.member.home import Home, parse_address


@pytest.fixture(autouse=True)
def quiet_signals(monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *arguments: None)


def test_a_new_key_is_a_standard_keystore_that_only_its_owner_reads(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("VEILSUM_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("VEILSUM_PASSWORD", "correct horse")
    assert main(["keys"]) == main(["keys"]) == 0  # the second only shows it, and needs no password
    keystore = tmp_path / "home/keystore.json"
    key = Account.decrypt(keystore.read_text(), "correct horse")
    assert capsys.readouterr().out.split() == [Account.from_key(key).address] * 2
    assert key.hex() not in keystore.read_text()
    assert keystore.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "spell",
    [
        lambda key: f"\ufeff0x{key.hex()}\r\n",
        lambda key: json.dumps(Account.encrypt(key, "correct horse", iterations=2)),
    ],
    ids=["hex", "keystore"],
)
def test_an_imported_key_keeps_its_address_and_is_never_overwritten(tmp_path, spell):
    account = Account.create()
    (tmp_path / "key").write_text(spell(account.key))
    assert api.make_key(password="correct horse", imported=tmp_path / "key", home=tmp_path) == account.address
    with pytest.raises(api.InputError, match="holds a key already"):
        api.make_key(password="correct horse", home=tmp_path)
    assert Home.at(tmp_path).unlock("correct horse").address == account.address


def test_bad_keys_and_passwords_leave_nothing_behind(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("VEILSUM_PASSWORD", raising=False)
    (tmp_path / "key").write_text("ab" * 31)
    with pytest.raises(api.InputError, match="holds no key") as refusal:
        api.make_key(password="correct horse", imported=tmp_path / "key", home=tmp_path / "home")
    assert "abab" not in str(refusal.value)
    with pytest.raises(api.InputError, match="Choose a longer one"):
        api.make_key(password="short", home=tmp_path / "home")
    assert main(["keys", "--home", str(tmp_path / "home")]) == 2
    assert "--password-file" in capsys.readouterr().err
    assert not (tmp_path / "home").exists()


def test_a_mistyped_address_is_caught_by_its_checksum():
    address = "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed"
    assert parse_address(f" {address}\n") == parse_address(address.lower()) == address.lower()
    with pytest.raises(api.InputError, match="checksum"):
        parse_address(address.replace("6053", "6035"))
