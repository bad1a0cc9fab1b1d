"""The grammar and the handler of `veilsum encrypted`."""

import argparse
from typing import Any


def encrypted_options(command: argparse.ArgumentParser) -> None:
    steps = command.add_subparsers(dest="step", metavar="STEP", required=True)
    purposes = {
        "form": "as the model's owner, write what a client needs, without the weights",
        "ask": "as the client, encrypt a table under a new key",
        "answer": "as the model's owner, predict on the encrypted rows",
        "read": "as the client, decrypt the answer",
    }
    add = {
        name: steps.add_parser(name, help=purpose, description=purpose, allow_abbrev=False).add_argument
        for name, purpose in purposes.items()
    }
    for name in ("form", "answer"):
        add[name]("model", metavar="MODEL", help="a file that `veilsum export` wrote")
    add["form"]("table", nargs="?", metavar="TABLE", help="usual rows, on which a network is tried first")
    add["ask"]("form", metavar="FORM", help="from the model's owner")
    add["ask"]("table", metavar="TABLE", help="a CSV or Parquet file, which needs no target column")
    add["ask"]("--key", required=True, metavar="FILE", help="for the secret key, which stays with you")
    add["answer"]("request", metavar="REQUEST", help="from the client")
    add["read"]("answer", metavar="ANSWER", help="from the model's owner")
    add["read"]("--key", required=True, metavar="FILE", help="the one that was made with the request")
    for name, result in zip(purposes, ("form", "request", "answer", "predictions, as CSV"), strict=True):
        add[name]("-o", "--output", required=True, metavar="FILE", help=f"for the {result}")


def encrypted(step: str, **options: Any) -> None:
    from veilsum.cli.terminal import say, start_logging
    from veilsum.commands.encrypted import encrypted_answer, encrypted_ask, encrypted_form, encrypted_read

    start_logging(as_json=False)
    output = options["output"]
    if step == "form":
        if found := encrypted_form(**options):
            same = "" if found.same_class is None else f", and {found.same_class:.2%} of rows keep their class"
            say([f"On {found.rows:,} rows, encryption moves the outputs by {found.error:.2%} of their spread{same}."])
        say([f"Wrote the form to {output}. Give it to your clients."])
    elif step == "ask":
        rows = encrypted_ask(**options)
        say([f"Encrypted {rows:,} rows. Send {output} to the model's owner, and keep {options['key']} to yourself."])
    elif step == "answer":
        say([f"Answered for {encrypted_answer(**options):,} rows. Send {output} to the client."])
    else:
        say([f"Wrote {len(encrypted_read(**options)):,} predictions to {output}"])
