"""From `--attack NAME:COUNT:VALIDATORS` to each peer's role."""

import ast
from collections.abc import Collection, Sequence
from pathlib import Path

from veilsum.charter.task_file import task_source
from veilsum.errors import InputError
from veilsum.simulation.attacks.attack import HONEST, Attack
from veilsum.simulation.attacks.catalogue import ATTACKS

_HOOK_PREFIX = "attack_"


def assign_roles(attacks: Sequence[str], peers: int, validators: int, task: Path | None = None) -> list[str]:
    """Validators' attacks go to the first validators, which are seated first, and others to the last peers.

    Those of a trainers' attack that are to be validators are spread evenly over them, from the first.
    """
    roles, own = [HONEST] * peers, own_attacks(task) if task and attacks else {}
    free_validators, free_others = list(range(validators)), list(range(validators, peers))
    for text in attacks:
        name, count, seated = _parse(text, own)
        for needed, free, kind, option in [
            (seated, free_validators, "validators", "validators"),
            (count - seated, free_others, "other peers", "peers"),
        ]:
            if needed > len(free):
                raise InputError(
                    f"{text} needs {needed} {kind}, and {len(free)} are left. Lower the count, or raise --{option}."
                )
        stride = seated if attack_of(name).by_validator else len(free_validators)
        for peer in [free_validators[place * stride // seated] for place in range(seated)]:
            free_validators.remove(peer)
            roles[peer] = name
        for _ in range(count - seated):
            roles[free_others.pop()] = name
    return roles


def attack_of(role: str) -> Attack:
    """A role that is not built in is a task file's, whose peers differ from honest ones only in their updates."""
    return ATTACKS.get(role, Attack())


def is_crafted(role: str) -> bool:
    return role not in ATTACKS or bool(ATTACKS[role].craft)


def own_attacks(task: Path) -> dict[str, str]:
    """The task file's functions `attack_NAME`, by NAME. The file is only read, since running it would load torch."""
    try:
        statements = ast.parse(task_source(task)[0]).body
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{task} is not Python: {error}. Fix the task.") from error
    functions = [s.name for s in statements if isinstance(s, ast.FunctionDef) and s.name.startswith(_HOOK_PREFIX)]
    own = {_spelled(function.removeprefix(_HOOK_PREFIX)): function for function in functions}
    for name in sorted(own.keys() & ATTACKS.keys()):
        raise InputError(f"{own[name]}() in {task} has the name of the built-in {name}. Rename it.")
    return own


def _spelled(name: str) -> str:
    return name.strip().lower().replace("_", "-")


def _parse(text: str, own: Collection[str]) -> tuple[str, int, int]:
    """The name, the number of peers, and how many of them are validators."""
    name, *numbers = _spelled(text).split(":")
    if name not in (names := [known for known in (*ATTACKS, *own) if known != HONEST]):
        raise InputError(
            f"{name!r} is not an attack. Use one of {', '.join(names)}; or define {_HOOK_PREFIX}NAME() in a task file."
        )
    if len(numbers) > 2 or not all(number.isdecimal() and len(number) <= 6 for number in numbers):
        raise InputError(
            f"{text!r} does not end in a number of peers. Write it like {name}:2, or {name}:2:2 if both are validators."
        )
    count = int(numbers[0]) if numbers else 1
    by_validator = attack_of(name).by_validator
    seated = int(numbers[1]) if len(numbers) == 2 else count * by_validator
    if seated > count:
        raise InputError(f"{text} makes {seated} of {count} attackers validators. Lower the last number.")
    if by_validator and seated < count:
        raise InputError(f"Only validators can {name}, but {text} asks for other peers too. Write {name}:{count}.")
    return name, count, seated
