"""Flower's strategies on a small softmax regression. It runs in Flower's environment: `PROBLEM.npz RESULT.npz`."""

import sys

import numpy as np
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import strategy


def trained(problem: dict[str, np.ndarray], peer: int, weights: np.ndarray, prox: float) -> np.ndarray:
    """Full batches. The last input is 1, for the bias."""
    inputs, labels, own = problem[f"inputs{peer}"], problem[f"labels{peer}"], weights.copy()
    for _ in range(problem["epochs"]):
        odds = np.exp(inputs @ own.T)
        errors = odds / odds.sum(1, keepdims=True) - np.eye(len(own))[labels]
        own -= problem["lr"] * (errors.T @ inputs / len(inputs) + prox * (own - weights))
    return own


def main() -> None:
    problem, results = dict(np.load(sys.argv[1])), {}

    def start() -> dict[str, object]:
        return {"initial_parameters": ndarrays_to_parameters([problem["weights"]])}

    strategies = {
        "fedavg": strategy.FedAvg(),
        "fedprox": strategy.FedProx(proximal_mu=0.5),
        "fedavgm": strategy.FedAvgM(**start(), server_momentum=0.9),
        "fedadam": strategy.FedAdam(**start(), eta=0.01, tau=1e-3),
        "fedyogi": strategy.FedYogi(**start()),
    }
    for name, server in strategies.items():
        weights, prox = problem["weights"], getattr(server, "proximal_mu", 0)
        for round_ in range(1, problem["rounds"] + 1):
            replies = [
                (
                    None,
                    FitRes(
                        Status(Code.OK, ""),
                        ndarrays_to_parameters([trained(problem, peer, weights, prox)]),
                        len(problem[f"labels{peer}"]),
                        {},
                    ),
                )
                for peer in range(problem["peers"])
            ]
            (weights,) = parameters_to_ndarrays(server.aggregate_fit(round_, replies, [])[0])
        results[name] = weights
    np.savez(sys.argv[2], **results)


if __name__ == "__main__":
    main()
