"""One function for each command. It takes the options, calls the API and prints. It may return an exit status."""

import sys
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from veilsum.cli import findings, printing
from veilsum.cli.encrypted import encrypted as encrypted
from veilsum.cli.queries import lending_line, typed_person
from veilsum.cli.terminal import agrees, password, report, say, start_logging, stdout_to_stderr

if TYPE_CHECKING:
    from veilsum.audit.summaries import RoundSummary
    from veilsum.simulation.results import RoundReport


def _progress(line: str) -> None:
    say([line])


def _round_done(done: "RoundReport") -> None:
    say(printing.round_lines(done))


def simulate(settings: list[tuple[str, str]], json: bool, **options: Any) -> int:
    from veilsum.commands.simulate import simulate

    with stdout_to_stderr() if json else nullcontext():
        simulation = simulate(settings=dict(settings), on_round=_round_done, progress=_progress, **options)
    report(simulation, printing.simulation_lines(simulation), as_json=json)
    return 0 if simulation.audit.ok else 1


def probe(settings: list[tuple[str, str]], json: bool, **options: Any) -> int:
    from veilsum.cli.lab import probe_lines
    from veilsum.commands.probe import probe

    with stdout_to_stderr() if json else nullcontext():
        found = probe(settings=dict(settings), on_round=_round_done, progress=_progress, **options)
    report(found, probe_lines(found), as_json=json)
    return 0 if found.simulation.audit.ok else 1


def compare(settings: list[tuple[str, str]], vary: list[tuple[str, str]], json: bool, **options: Any) -> None:
    from veilsum.cli.lab import comparison_lines
    from veilsum.commands.compare import compare

    values: dict[str, list[str]] = {}
    for key, listed in vary:
        values.setdefault(key, []).extend(value.strip() for value in listed.split(","))
    with stdout_to_stderr() if json else nullcontext():
        comparison = compare(settings=dict(settings), vary=values, progress=_progress, **options)
    report(comparison, comparison_lines(comparison), as_json=json)


def audit(json: bool, **options: Any) -> int:
    from veilsum.commands.audit import audit

    def on_round(summary: "RoundSummary") -> None:
        if options["follow"]:
            say([findings.round_line(summary)], sys.stderr if json else None)

    start_logging(as_json=False)
    with stdout_to_stderr() if json else nullcontext():
        found = audit(on_round=on_round, **options)
    report(found, findings.report_lines(found), as_json=json)
    return 0 if found.ok else 1


def dashboard(**options: Any) -> None:
    from veilsum.commands.dashboard import dashboard

    with dashboard(**options) as watch:
        say([f"The dashboard is at {watch.url}", "Ctrl-C stops it."])
        watch.wait()


def archive(json: bool, **options: Any) -> None:
    from veilsum.commands.archive import archive

    archived = archive(**options)
    lines = [f"Wrote {archived.folder}, with {archived.blobs:,} blobs and the history hash {archived.history_hash}"]
    lines += [f"{archived.expired_blobs:,} of older rounds were no longer to be found."] * bool(archived.expired_blobs)
    lines += [f"{archived.missing_blobs:,} could not be fetched; audit it now to learn if they matter."] * bool(
        archived.missing_blobs
    )
    report(archived, [*lines, "It holds no key. Keep your invitation or viewing key too."], as_json=json)


def export(**options: Any) -> None:
    from veilsum.commands.export import export

    say([f"Wrote {options['output']}, the model with hash {export(**options)}"])


def predict(**options: Any) -> None:
    from veilsum.commands.predict import predict

    start_logging(as_json=False)
    say([f"Wrote {len(predict(**options)):,} predictions to {options['output']}"])


def coefficients(json: bool, **options: Any) -> None:
    from veilsum.commands.predict import coefficients

    fit = coefficients(**options)
    report(fit, printing.fit_lines(fit), as_json=json)


def summary(json: bool, **options: Any) -> None:
    from veilsum.commands.predict import summary

    found = summary(**options)
    report(found, printing.summary_lines(found), as_json=json)


def keys(imported: str | None, auditor: bool, password_file: str | None, home: str | None) -> None:
    from veilsum.commands.keys import address, auditor_code, make_key
    from veilsum.member.home import Home

    keystore = Home.at(home).keystore
    is_new = bool(imported) or not keystore.exists()
    secret = password(password_file, is_new=is_new) if is_new or auditor else ""
    if is_new:
        make_key(password=secret, imported=imported, home=home)
        say([f"The key is in {keystore}. Back that file up: it and its password hold your stake."], sys.stderr)
    say([auditor_code(password=secret, home=home) if auditor else address(home=home)])


def create(settings: list[tuple[str, str]], yes: bool, json: bool, password_file: str | None, **options: Any) -> None:
    from veilsum.commands.create import Quote, create

    def confirm(quote: Quote) -> bool:
        say(printing.quote_lines(quote))
        return yes or agrees("Deploy and fund it?")

    secret = password(password_file)
    with stdout_to_stderr() if json else nullcontext():
        founded = create(settings=dict(settings), password=secret, confirm=confirm, progress=_progress, **options)
    lines = [
        f"The federation is at {founded.federation}.",
        f"Send {founded.invitation} to the other members, privately: it holds the key to the models.",
        "Then run `veilsum peer`.",
    ]
    report(founded, lines, as_json=json)


def join(password_file: str | None, **options: Any) -> None:
    from veilsum.commands.join import join
    from veilsum.commands.sources import names_contract

    secret = password(password_file) if names_contract(options["invitation"]) else None
    say(printing.joined_lines(join(password=secret, **options)))


def invite(password_file: str | None, **options: Any) -> None:
    from veilsum.commands.join import invite

    invite(password=None if options["for_relay"] else password(password_file), **options)
    say([f"Wrote {options['output']}. Send it privately."])


def peer(password_file: str | None, log_json: bool, **options: Any) -> None:
    secret = password(password_file)
    from veilsum.commands.peer import peer

    start_logging(as_json=log_json)
    result = peer(password=secret, **options)
    if result.training_s is not None:
        say([f"All is in order. A local round takes {result.training_s:.1f} s, which is within the deadline."])
    elif options["check"]:
        say(["All is in order."])


def relay(password_file: str | None, log_json: bool, **options: Any) -> None:
    secret = None if options["batch_wei"] is None else password(password_file)
    from veilsum.commands.services import relay

    start_logging(as_json=log_json)
    relay(password=secret, **options)


def testnet(log_json: bool, **options: Any) -> None:
    from veilsum.commands.services import run_testnet

    start_logging(as_json=log_json)
    run_testnet(**options)


def status(json: bool, **options: Any) -> None:
    from veilsum.commands.governing import status

    found = status(**options)
    report(found, printing.status_lines(found), as_json=json)


def query(person: str | None, json: bool, password_file: str | None, **options: Any) -> None:
    person = typed_person() if person is None else person
    secret = password(password_file)
    from veilsum.commands.query import query

    start_logging(as_json=False)
    lending = query(person, password=secret, progress=lambda line: say([line], sys.stderr), **options)
    report(lending, [lending_line(lending)], as_json=json)


def vote(password_file: str | None, **options: Any) -> None:
    from veilsum.commands.governing import vote

    tally = vote(password=password(password_file), **options)
    waiting = f"Signed by {tally.signers} of the {tally.needed} needed. Other validators run the same command."
    say(["The motion is carried." if tally.carried else waiting])


def start(password_file: str | None, **options: Any) -> None:
    from veilsum.commands.governing import start

    start(password=password(password_file), **options)
    say(["The first round has begun."])


def fund(password_file: str | None, **options: Any) -> None:
    from veilsum.commands.governing import fund

    added = fund(password=password(password_file), **options)
    say([f"Added {added.currency.show(added.amount_wei)} to the pool."])


def withdraw(password_file: str | None, **options: Any) -> None:
    from veilsum.commands.governing import withdraw

    taken = withdraw(password=password(password_file), **options)
    unbonding = "A stake comes free once the charter's unbonding_s has passed since you left or the federation ended."
    amount = taken.currency.show(taken.amount_wei)
    say([f"Withdrew {amount}." if taken.amount_wei else "Nothing is due now.", unbonding])
    if taken.again_in_s:
        say(
            [f"No peer is running, so this moved the federation a step toward its end. Repeat in {taken.again_in_s} s."]
        )


def forget(yes: bool, password_file: str | None, **options: Any) -> None:
    from veilsum.commands.forget import Forgetting, forget

    def confirm(outlook: Forgetting) -> bool:
        say(printing.forgetting_lines(outlook))
        return yes or agrees("Withdraw them?")

    forget(password=password(password_file), confirm=confirm, **options)
    then = (
        "Start `veilsum peer` with the rows that remain."
        if options["some_rows"]
        else "`veilsum leave` frees your stake."
    )
    say([f"The request is on chain, and `veilsum audit` shows when it has been met. {then}"])


def leave(password_file: str | None, **options: Any) -> None:
    from veilsum.commands.governing import leave

    unbonding_s = leave(password=password(password_file), **options)
    say([f"You have left. `veilsum withdraw` takes your rewards now, and your stake in {unbonding_s} s."])
