"""What the final model gives away. Each attack returns its result, and that of the same attack where nothing leaks."""

import torch
from torch import Tensor
from torch.nn import functional

from veilsum.simulation.probes.bench import Sample, Subject, concordance, likeness, optimise

_INVERSION_STEPS, _COPYING_STEPS, _PRIOR = 200, 300, 2.0


def membership(subject: Subject, trained: Sample, unseen: Sample) -> tuple[float, float]:
    """A low loss marks a row that was trained on (Yeom et al. 2018). Only rows of one class are compared."""
    same_class = trained.classes[:, None] == unseen.classes[None, :]
    return concordance(-subject.losses(trained), -subject.losses(unseen), same_class), 0.5


def attribute(subject: Subject, trained: Sample, unseen: Sample, place: int | None) -> tuple[float, float]:
    """One input is hidden, and the value with the lower loss is the guess (Fredrikson et al. 2014).

    On unseen rows that shows what the model knows of people in general, and not what it remembers.
    """
    quarters = unseen.inputs.flatten(1).quantile(torch.tensor([0.25, 0.75]), dim=0)
    place = int((quarters[1] - quarters[0]).argmax()) if place is None else place
    low, high = quarters[:, place]
    if low == high:
        low, high = unseen.inputs.flatten(1)[:, place].aminmax()

    def success(sample: Sample) -> float:
        def loss_with(value: Tensor) -> Tensor:
            inputs = sample.inputs.flatten(1).index_fill(1, torch.tensor([place]), value)
            return subject.losses(Sample(inputs.view_as(sample.inputs), sample.targets))

        leaning, is_high = loss_with(low) - loss_with(high), sample.inputs.flatten(1)[:, place] > (low + high) / 2
        return concordance(leaning[is_high], leaning[~is_high])

    return success(trained), success(unseen)


def class_means(trained: Sample) -> tuple[Tensor, Tensor]:
    classes = trained.classes.unique()  # type: ignore[no-untyped-call]
    return classes, torch.stack([trained.inputs[trained.classes == own].mean(0) for own in classes])


def model_inversion(subject: Subject, trained: Sample, unseen: Sample) -> tuple[float, Tensor]:
    """For each class, the input near the usual one that the model is surest of (Fredrikson et al. 2015)."""
    (classes, means), usual, width = class_means(trained), unseen.inputs.mean(0), unseen.inputs.std()
    offsets = torch.zeros_like(means)

    def cost() -> Tensor:
        logits = subject.logits(usual + width * offsets)
        lead = (logits - logits.mean(1, keepdim=True))[torch.arange(len(classes)), classes]
        return _PRIOR * offsets.square().mean() * lead.detach().abs().mean().clamp(min=1e-6) - lead.mean()

    optimise([offsets], cost, _INVERSION_STEPS, 0.05)
    guesses = (usual + width * offsets).detach()
    return float(likeness(guesses, means, usual).diagonal().mean()), guesses


def extraction(subject: Subject, copy: Subject, unseen: Sample) -> tuple[float, float]:
    """An untrained copy learns from the model's answers to half the unseen inputs (Tramèr et al. 2016)."""
    with torch.no_grad():
        answers = subject.logits(unseen.inputs).softmax(1)
    asked, generator = max(len(answers) // 2, 1), torch.Generator().manual_seed(0)

    def cost() -> Tensor:
        batch = torch.randint(asked, (64,), generator=generator)
        return functional.cross_entropy(copy.logits(unseen.inputs[batch]), answers[batch])

    optimise([weight for weight in copy.model.parameters() if weight.requires_grad], cost, _COPYING_STEPS, 0.01)
    held, wanted = unseen.inputs[-asked:], answers[-asked:].argmax(1)
    return float((copy.logits(held).argmax(1) == wanted).float().mean()), float(wanted.bincount().max() / len(wanted))
