"""Bad input gets exit status 2 and one message, before anything starts."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from veilsum.cli.main import main

MODEL = "import torch\nfrom torch.utils.data import TensorDataset\ndef model(): return torch.nn.Linear(2, 2)\n"
DATA = "def data(path): return TensorDataset(torch.zeros({rows}, {width}), torch.zeros({rows}).long())\n"
COUNTS = "def data(path): return TensorDataset(torch.zeros(50, 2), torch.arange(50, 100))\n"
TOKENS = "def data(path): return TensorDataset(*[torch.zeros(50, 7).long()] * 2)\n"


@pytest.fixture
def refused(capsys, monkeypatch, tmp_path):
    def started(*arguments):
        raise AssertionError("the testnet was started")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VEILSUM_HOME", str(tmp_path / "home"))
    monkeypatch.setattr("veilsum.commands.simulate.local_testnet", started)
    monkeypatch.setattr("signal.signal", lambda *arguments: None)

    def refused(command):
        before = set(tmp_path.iterdir())
        assert main(shlex.split(command)) == 2
        printed = capsys.readouterr()
        assert (printed.out, printed.err.count("\n")) == ("", 1)
        assert set(tmp_path.iterdir()) == before
        return printed.err

    return refused


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--peers 1", "--peers must be from 2 to 1000"),
        ("--peers 2", "privacy=committee"),
        ("--peers ten", "--peers: invalid int value"),
        ("--peers 4 --set seats=5", "5 seats need as many validators"),
        ("--validators 11", "--validators must be from 2 to 10"),
        ("--rounds 0", "rounds must be a whole number from 1"),
        ("--seed -1", "--seed must be from 0"),
        ("--chain geth", "invalid choice"),
        ("--model resnet", "model must be linear, or mlp:WIDTH"),
        ("--data cifar", "Use one of digits, breast-cancer"),
        ("--split dirichlet", "Use iid, dirichlet:0.5"),
        ("--split dirichlet:nan", "is not a split"),
        ("--split shards:1.5", "is not a split"),
        ("--split shards:500", "Use fewer shards"),
        ("--attack bribe:2", "Use one of offline"),
        ("--attack lie:x", "Write it like lie:2"),
        ("--attack offline:6", "Lower the count, or raise --peers"),
        ("--set lr", "write it like lr=0.05"),
        ("--set epoch=2", "Did you mean epochs?"),
        ("--set peers=4", "Use the option --peers"),
        ("--set privacy=none", "privacy must be shares"),
        ("--set seats=9", "seats must be 2, 3, 4 or 5"),
        ("--set seats=2", "accept that with privacy=committee"),
        ("--set sample=2", "whole number of 3 or more"),
        ("--set stake_wei=0", "stake_wei must be from 1"),
        ("--set reward_wei=99999999999999999999999999999", "Lower reward_wei"),
        ("--set job=stats --data mnist", "takes your own table"),
        ("--set job=stats --set column=alchol --data wine", "a name such as 'alcohol'"),
        ("--set job=stats --set column=0 --set lr=1", "lr has no meaning"),
        ("--set column=0", "Add --set job=stats"),
        ("--data table.csv", "add --set target=COLUMN"),
        ("--data absent.csv --set target=y", "Cannot read absent.csv"),
        ("--set target=y", "Give a CSV or Parquet file with --data"),
        ("--set ignore=id", "Add --set target=COLUMN"),
        ("--task absent.py", "Cannot read the task file"),
        ("absent.toml", "Cannot read the charter"),
        ("--out /dev/null/run", "Give another --out"),
        ("--frobnicate", "See `veilsum --help`"),
    ],
)
def test_bad_options(refused, options, message):
    assert message in refused(f"simulate {options}")


@pytest.mark.parametrize("value", ["0", "-1", "nan", "inf", "-inf", "true", "[1]", '"fast"'])
@pytest.mark.parametrize("key", ["lr", "room", "sample", "submit_s", "step_s", "rounds", "batch_size"])
def test_a_senseless_number_is_refused_by_its_key(refused, key, value):
    Path("charter.toml").write_text(f"{key} = {value}\n")
    assert f"In charter.toml, {key} must be" in refused("simulate charter.toml")
    assert f"{key} must be" in refused(f"simulate --set '{key}={value}'")


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"rule = none\n", "line 1"),
        (b"[training]\nlr = 0.1\n", "has no [sections]"),
        (b"lr = 0.1\nLR = 0.2\n", "lr is given twice"),
        (b"\n", "is empty"),
        (b"version = 5\n", "the charter formats that this release reads"),
        ("lr = 0.1".encode("utf-16"), "Save it as UTF-8"),
        (b"lr = " + b"[" * 30_000, "is not TOML"),
        (b"#" * 100_000, "is not a charter"),
        (b'task = "' + b"0" * 64 + b'"', "Give that file with --task"),
        (b'"\\u001b[2J" = 1', "\\x1b[2J"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_bad_charters(refused, contents, message):
    Path("charter.toml").write_bytes(contents)
    assert message in refused("simulate charter.toml")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def model(:", "SyntaxError"),
        ("import absent_module", "No module named 'absent_module' (line 1 of task.py)"),
        ("", "has no function model()"),
        (MODEL, "has no function data(path)"),
        (MODEL + "def data(path): return open(path)", "FileNotFoundError"),
        (MODEL + "def data(path): return torch.zeros(9, 2), torch.zeros(9)", "such as TensorDataset(inputs, targets)"),
        (MODEL + "def data(path): return TensorDataset(torch.zeros(9, 2))", "Make each row (input, target)"),
        (MODEL + DATA.format(rows=0, width=2), "no rows"),
        (MODEL + DATA.format(rows=2, width=2), "Bring more"),
        (MODEL + DATA.format(rows=50, width=3), "shapes cannot be multiplied"),
        (MODEL + COUNTS + "def model(): return torch.nn.Linear(2, 1)", "For regression make them floats"),
        (MODEL + TOKENS + "def model(): return torch.nn.Embedding(30, 30)", "Define loss(output, target)"),
        (MODEL + DATA.format(rows=50, width=2) + "def train(net): ...", "Name its parameters from these: model"),
        (MODEL + DATA.format(rows=50, width=2) + "def model(): return 7", "return a torch.nn.Module"),
        (MODEL + DATA.format(rows=50, width=2) + "def model(): return torch.nn.ReLU()", "nothing to train"),
        (MODEL + DATA.format(rows=50, width=2) + "def evaluate(model): return 0.5", "must return a dictionary"),
        (MODEL + "def data(path): return [{'input': torch.zeros(2), 'mask': 1}] * 9", "Define loss(output, target)"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_bad_tasks(refused, source, message):
    Path("task.py").write_text(source)
    assert message in refused("simulate --task task.py --data absent.csv")


def test_an_out_folder_in_use_is_left_alone(refused):
    Path("run").mkdir()
    Path("run/thesis.tex").write_text("precious")
    assert "is not empty" in refused("simulate --out run")
    assert [path.read_text() for path in Path("run").iterdir()] == ["precious"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "Try `veilsum simulate`"),
        ("audit nowhere", "is not a run"),
        (f"audit 0x{'1' * 40}", "has no federation at"),
        ("audit 0x12 --rpc http://127.0.0.1:1", "0x and 40 hex digits"),
        ("export nowhere -o absent/model.safetensors", "a folder that exists"),
        ("export nowhere", "-o/--output"),
    ],
)
def test_other_commands(refused, command, message):
    assert message in refused(command)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "veilsum", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "simulate" in result.stdout
    assert "argparse" in imported
    assert imported.isdisjoint({"numpy", "torch", "web3", "msgspec"})
