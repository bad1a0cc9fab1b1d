"""The algorithms as their papers state them, in plain floats, for a softmax regression. Only the batches are shared."""

import numpy as np
import torch


def weights_of(state):
    return np.column_stack([state.arrays["0.weight"], state.arrays["0.bias"]]).astype(np.float64)


def gradient(weights, batch):
    inputs, labels = batch
    odds = np.exp(inputs @ weights.T)
    return (odds / odds.sum(1, keepdims=True) - np.eye(len(weights))[labels]).T @ inputs / len(labels)


class Problem:
    def __init__(self, workload):
        self.trainers, self.charter = workload.trainers, workload.recipe.charter
        self.lr, self.start = self.charter.lr, weights_of(workload.first_state())
        pairs = [[part.numpy() for part in trainer.rows.batch()] for trainer in self.trainers]
        self.data = [(np.column_stack([x, np.ones(len(x))]), y) for x, y in pairs]
        self.peers, sizes = range(len(pairs)), np.array([len(y) for _, y in pairs])
        self.shares = sizes / sizes.sum()

    def batches(self, peer, step):
        (inputs, labels), size = self.data[peer], self.charter.batch_size
        generator = torch.Generator().manual_seed(self.trainers[peer].training_seed(step))
        assert len(labels) % size != 1
        orders = [torch.randperm(len(labels), generator=generator).numpy() for _ in range(self.charter.epochs)]
        return [(inputs[o[i : i + size]], labels[o[i : i + size]]) for o in orders for i in range(0, len(o), size)]

    def local(self, weights, peer, step, slope=gradient, lr=None):
        for batch in self.batches(peer, step):
            weights = weights - (lr or self.lr) * slope(weights, batch)
        return weights

    def mean(self, values):
        return sum(share * value for share, value in zip(self.shares, values, strict=True))


def fedavg(p, x, step, memory):
    return p.mean(p.local(x, peer, step) for peer in p.peers)


def cosine_with_warmup(p, x, step, memory):
    lr = p.lr * [1 / 2, 1, (1 + np.cos(np.pi / 3)) / 2, (1 + np.cos(2 * np.pi / 3)) / 2][step]
    return p.mean(p.local(x, peer, step, lr=lr) for peer in p.peers)


def fedsgd(p, x, step, memory):
    return x - p.lr * p.mean(gradient(x, rows) for rows in p.data)


def fedprox(p, x, step, memory):
    return p.mean(p.local(x, i, step, lambda w, batch: gradient(w, batch) + 0.5 * (w - x)) for i in p.peers)


def fedsam(p, x, step, memory):
    def slope(w, batch):
        uphill = gradient(w, batch)
        return gradient(w + 0.05 * uphill / np.linalg.norm(uphill), batch)

    return p.mean(p.local(x, peer, step, slope) for peer in p.peers)


def fednova(p, x, step, memory):
    steps = [len(p.batches(peer, step)) for peer in p.peers]
    return x + p.mean(steps) * p.mean((p.local(x, peer, step) - x) / steps[peer] for peer in p.peers)


def scaffold(p, x, step, memory):
    """Option II, with a second vector from each peer. All take the same number of steps."""
    c, own, ends = memory.get("c", 0), memory.setdefault("own", [0] * len(p.peers)), []
    changes = []
    for i in p.peers:
        ends.append(p.local(x, i, step, lambda w, batch, i=i: gradient(w, batch) - own[i] + c))
        changes.append(-c + (x - ends[i]) / (len(p.batches(i, step)) * p.lr))
        own[i] = own[i] + changes[i]
    memory["c"] = c + p.mean(changes)
    return p.mean(ends)


def fedsvrg(p, x, step, memory):
    if step % 2 == 0:
        return x
    full = p.mean(gradient(x, rows) for rows in p.data)
    return p.mean(p.local(x, i, step, lambda w, b: gradient(w, b) - gradient(x, b) + full) for i in p.peers)


def fedavgm(p, x, step, memory):
    memory["v"] = 0.9 * memory.get("v", 0) + x - fedavg(p, x, step, memory)
    return x - memory["v"]


def fedadam(p, x, step, memory):
    change = fedavg(p, x, step, memory) - x
    m = memory["m"] = 0.9 * memory.get("m", 0) + 0.1 * change
    v = memory["v"] = 0.99 * memory.get("v", 0) + 0.01 * change**2
    return x + 0.01 * np.sqrt(1 - 0.99 ** (step + 2)) / (1 - 0.9 ** (step + 2)) * m / (np.sqrt(v) + 1e-3)


def fedyogi(p, x, step, memory):
    change, v = fedavg(p, x, step, memory) - x, memory.get("v", 0)
    m = memory["m"] = 0.9 * memory.get("m", 0) + 0.1 * change
    v = memory["v"] = v - 0.01 * change**2 * np.sign(v - change**2)
    return x + 0.01 * m / (np.sqrt(v) + 1e-3)


def pfedme(p, x, step, memory):
    def local(peer):
        w = theta = x
        for batch in p.batches(peer, step):
            for _ in range(5):
                theta = theta - p.lr * (gradient(theta, batch) + 2 * (theta - w))
            w = w - p.lr * 2 * (w - theta)
        return w

    return p.mean(map(local, p.peers))


def cyclic(p, x, step, chains):
    """`chains` gives, for each step, the lists of peers that followed one another."""
    ends = []
    for chain in chains[step]:
        ends.append(x)
        for peer in chain:
            ends[-1] = p.local(ends[-1], peer, step)
    return np.mean(ends, axis=0)


def error_of(state, problem, algorithm, memory=None):
    """As a share of the way that the weights have moved."""
    weights, memory = problem.start, memory or {}
    for step in range(problem.charter.rounds):
        weights = algorithm(problem, weights, step, memory)
    return np.linalg.norm(weights_of(state) - weights) / np.linalg.norm(weights - problem.start)
