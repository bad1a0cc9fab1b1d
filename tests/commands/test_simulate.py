"""`veilsum simulate`, as a user runs it."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from federations import veilsum
from veilsum.api import ServiceError
from veilsum.simulation import datasets

ROOT = Path(__file__).parents[2]
SMALL = ("--chain", "anvil", "--peers", 5, "--rounds", 2)


def succeeded(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def fashion_test_set():
    try:
        datasets.load_images("fashion-mnist", "train", print)
        return datasets.load_images("fashion-mnist", "t10k", print)
    except ServiceError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


def test_the_reference_run_is_accurate_audited_and_the_same_on_both_chains(fashion_test_set, tmp_path):
    command = "simulate --data fashion-mnist --model mlp:200 --peers 10 --rounds 5 --set lr=0.05 --set batch_size=50"
    runs = [
        json.loads(succeeded(veilsum(*command.split(), "--json", *chain, cwd=tmp_path)))
        for chain in ([], ["--chain", "anvil"])
    ]
    for run in runs:
        assert run["metrics"]["accuracy"] >= 0.785
        assert [report["round"] for report in run["rounds"]] == [1, 2, 3, 4, 5]
        assert all(report["gas"] and report["seconds"] and report["bytes"] > 16e6 for report in run["rounds"])
        assert [peer["validator"] for peer in run["peers"]] == [True] * 5 + [False] * 5
        assert all(peer["withdrawn_wei"] == 10**18 + peer["earned_wei"] > 10**18 for peer in run["peers"])
        report = json.loads(succeeded(veilsum("audit", run["out"], "--json")))
        assert (report["ok"], report["rounds"], report["findings"]) == (True, 5, [])
    assert runs[0]["model_hash"] == runs[1]["model_hash"] == report["model_hash"]

    succeeded(veilsum("export", runs[0]["out"], "-o", tmp_path / "model.safetensors"))
    own = nn.Sequential(nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, 10))
    own.load_state_dict(load_file(tmp_path / "model.safetensors"))
    pixels, labels = map(torch.tensor, fashion_test_set)
    accuracy = (own(pixels.flatten(1) / 255).argmax(1) == labels).double().mean().item()
    assert accuracy == pytest.approx(runs[0]["metrics"]["accuracy"], abs=3e-4)


def test_the_demo_shows_progress_payouts_verdict_and_model(tmp_path):
    printed = succeeded(veilsum("simulate", ROOT / "examples/demo.toml", "--rounds", 2, cwd=tmp_path))
    assert "on ganache" in printed
    assert printed.count("10/10 accepted") == 3
    assert printed.count("honest") == 10
    assert "Audit passed: 2 rounds" in printed
    (model,) = tmp_path.glob("veilsum-runs/*/model.safetensors")
    assert f"Model:  {model}" in printed
    assert (model.parent / "viewing.key").stat().st_mode & 0o077 == 0


def test_json_is_alone_on_standard_output_and_names_attackers(tmp_path):
    task = tmp_path / "task.py"
    task.write_text(
        "import torch\nprint('hello')\ndef model():\n    print('building')\n    return torch.nn.Linear(30, 2)\n"
    )
    attacks = ("--attack", "oversize:1", "--attack", "lie:1")
    options = ("--task", task, "--data", "breast-cancer", *SMALL, "--peers", 7, *attacks, "--json")
    result = veilsum("simulate", *options, cwd=tmp_path)
    run = json.loads(succeeded(result))
    assert "building" in result.stderr
    assert run["metrics"]["auc"] > 0.9
    assert [peer["role"] for peer in run["peers"]] == ["lie", *["honest"] * 5, "oversize"]
    assert [bool(peer["slashed_wei"]) for peer in run["peers"]] == [True, *[False] * 5, True]
    assert run["rounds"][0]["rejected"] == {"6": "it is over the bound"}
    assert run == json.loads((Path(run["out"]) / "result.json").read_text())


def test_spawned_workers_give_the_same_model_as_forked_ones(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        textwrap.dedent(f"""
            import multiprocessing, sys
            from veilsum.api import simulate

            if __name__ == "__main__":
                multiprocessing.set_start_method(sys.argv[1])
                task, settings = {str(ROOT / "examples/digits_cnn.py")!r}, {{"epochs": 3}}
                run = simulate(task=task, settings=settings, peers=3, rounds=2, chain="anvil")
                print(run.model_hash, run.audit.ok, run.metrics["accuracy"] > 0.9)
        """)
    )
    spawned, forked = (
        succeeded(subprocess.run([sys.executable, script, method], cwd=tmp_path, capture_output=True, text=True))
        for method in ("spawn", "fork")
    )
    assert spawned == forked
    assert spawned.endswith("True True\n")


def test_a_stalled_run_exits_with_1_and_keeps_its_record(tmp_path):
    result = veilsum("simulate", *SMALL, "--attack", "withhold:2", "--out", tmp_path / "run")
    assert result.returncode == 1
    assert result.stderr.startswith("veilsum: The federation stopped after 3 stalls in a row: no answer came from")
    assert "did not complete its job: stalled" in succeeded(veilsum("audit", tmp_path / "run"))
    exported = veilsum("export", tmp_path / "run", "-o", tmp_path / "model.safetensors")
    assert (exported.returncode, "no model yet" in exported.stderr) == (1, True)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "crash"])
def test_an_interrupted_run_leaves_no_process_and_a_usable_record(tmp_path, ending):
    command = [sys.executable, "-m", "veilsum", "simulate", *map(str, SMALL), "--rounds", "1000", "--out", "run"]
    scratch = tmp_path / "tmp"
    scratch.mkdir()
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(scratch)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        next(line for line in run.stdout if line.startswith("round 2"))
        children = psutil.Process(run.pid).children(recursive=True)
        run.send_signal(ending)
        errors = run.communicate(timeout=60)[1]
    assert len(children) >= 4
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(children, timeout=10)[1])
    assert not list(scratch.glob("veilsum-*"))
    if ending == signal.SIGINT:
        assert (run.returncode, errors) == (130, "veilsum: interrupted.\n")
    assert "stops before its end" in succeeded(veilsum("audit", tmp_path / "run"))


def test_a_built_wheel_runs_outside_the_checkout(tmp_path):
    def python(*arguments, **options):
        command = [sys.executable, *map(str, arguments)]
        return succeeded(subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options))

    python("-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
    python("-m", "pip", "install", "--no-deps", "--no-index", "--target", "site", *tmp_path.glob("*.whl"))
    installed = {"env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    where = python("-c", "import veilsum as a, veilsum_aggregator as b; print(a.__file__, b.__file__)", **installed)
    assert where.count(str(tmp_path)) == 2
    stats = ("--set", "job=stats", "--set", "column=petal length (cm)", "--data", "iris", "--chain", "anvil")
    run = json.loads(python("site/bin/veilsum", "simulate", *stats, "--json", **installed))
    assert run["metrics"] == {"count": 150, "mean": pytest.approx(3.758)}
    assert load_file(run["model"])["count"] == 150
    python("site/bin/veilsum", "audit", run["out"], "--html", "report.html", **installed)
    assert "function overviewPage" in (tmp_path / "report.html").read_text()


def test_batching_is_on_unless_it_is_turned_off(tmp_path):
    batched, alone = (
        json.loads(succeeded(veilsum("simulate", *SMALL, "--model", "mlp:16", "--json", *option, cwd=tmp_path)))
        for option in ([], ["--no-batching"])
    )
    assert batched["model_hash"] == alone["model_hash"]
    assert 2 * batched["rounds"][-1]["gas"] < alone["rounds"][-1]["gas"]


def test_a_ctrl_c_that_lands_in_a_finaliser_still_stops_the_command():
    script = """
import signal, sys, time, weakref
from veilsum.cli import handlers, main

def simulate(**options):
    weakref.finalize(set(), signal.raise_signal, signal.SIGTERM)
    time.sleep(30)

handlers.simulate = simulate
sys.exit(main.main(["simulate"]))
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=100, check=False)
    assert (run.returncode, run.stderr) == (130, "veilsum: interrupted.\n")
