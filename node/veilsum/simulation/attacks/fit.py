"""Refusing an attack that does not fit the job or its data, before anything starts."""

from collections.abc import Sequence

from torch import Tensor

from veilsum.errors import InputError
from veilsum.simulation.attacks.catalogue import ATTACKS
from veilsum.simulation.attacks.hooks import own_craft
from veilsum.simulation.attacks.measuring import backdoor_success, domain_of, wanted_rows
from veilsum.simulation.attacks.roles import attack_of, is_crafted
from veilsum.simulation.workloads import LearningWorkload, Workload, learns
from veilsum_aggregator.model.state import State

_INSTEAD = "or use an attack on the update, such as ipm"


def check_fit(workload: Workload, roles: Sequence[str], origin: State) -> None:
    for role in filter(is_crafted, dict.fromkeys(roles)):
        if not learns(workload):
            raise InputError(
                f"{role} attacks a model, and this federation shares none. Use sign-flip, oversize or nan."
            )
        if role not in ATTACKS:
            own_craft(workload.recipe, role)
        elif ATTACKS[role].relabels:
            _check_data(workload, role, origin)


def _check_data(workload: LearningWorkload, role: str, origin: State) -> None:
    batch, aim = workload.test_rows(origin).take(slice(1)).batch(), attack_of(role).aim
    if not isinstance(batch, list | tuple) or not all(isinstance(part, Tensor) for part in batch):
        raise InputError(f"{role} changes rows, and these are not two tensors. Make each (input, label), {_INSTEAD}.")
    inputs, labels = batch
    if labels.is_floating_point() or labels.numel() != 1 or workload.classes < 2:
        raise InputError(
            f"{role} changes classes, and the targets are not one class a row. "
            f"Bring data with two or more classes as whole numbers, {_INSTEAD}."
        )
    if aim is None:
        return
    if aim != "class" and not inputs.is_floating_point():
        raise InputError(f"{role} alters inputs, and these are not floats. Use label-flip or class-flip.")
    if aim == "edge" and inputs.numel() == 1:
        raise InputError(f"{role} reverses a row's features, and there is only one. Use backdoor.")
    if not len(wanted_rows(workload, aim, origin)):
        needed = "outside class 1" if aim == "trigger" else f"of class {domain_of(workload, origin).source}"
        raise InputError(f"{role} is measured on test rows {needed}, and there are none. Bring more data.")
    backdoor_success(workload, [role], origin)
