"""Power allocation in a wireless interference network, as a task for hpc-train.

K links share a band. Link i hears transmitter j with the gain g[i, j], over noise of 1. Choose
powers 0 <= p[i] <= p_max that maximise the sum of the links' energy efficiencies,

    log(1 + g[i, i] p[i] / (1 + sum over j != i of g[i, j] p[j])) / (mu p[i] + P_c).

An unrolled network starts near full power, and each of its blocks improves the last one's answer.
Train it from the repository's root:

    hpc-train train jobs/examples/wireless.yaml
"""

from typing import Any, Literal

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor, nn

from hpc_train import Hook, Scores, Task, hinged_loss, monotonicity_loss

MU, P_C = 4.0, 1.0  # The amplifier's inefficiency, and the power that a link draws when silent.
NODE_FEATURES = 5


def efficiencies(power: Any, gains: Any) -> Any:
    """Of each link, for tensors or arrays."""
    signal = gains.diagonal(0, -2, -1) * power
    interference = (gains * power[..., None, :]).sum(-1) - signal
    log1p = torch.log1p if isinstance(power, Tensor) else np.log1p
    return log1p(signal / (1 + interference)) / (MU * power + P_C)


def optimise(gains: np.ndarray, p_max: float) -> np.ndarray:
    """The best of SciPy's local optima from full power, from low power and from each link alone."""

    def cost(power: np.ndarray) -> tuple[float, np.ndarray]:
        total = 1 + gains @ power
        noise, drawn = total - gains.diagonal() * power, MU * power + P_C
        others = gains - np.diag(gains.diagonal())
        own = efficiencies(power, gains)
        slope = (1 / (total * drawn)) @ gains - (1 / (noise * drawn)) @ others - MU * own / drawn
        return -own.sum(), -slope

    links, low = len(gains), min(p_max, 0.1)
    starts = [np.full(links, p_max), np.full(links, low), *(low * np.eye(links))]
    found = (minimize(cost, start, jac=True, bounds=[(0, p_max)] * links) for start in starts)
    return np.asarray(min(found, key=lambda result: result.fun).x)


def draw_channels(count: int, links: int, labelled: int, seed: list[int]) -> list[dict[str, Any]]:
    """Rayleigh fading over random path losses. The first `labelled` get the optimiser's powers."""
    random, samples = np.random.default_rng(seed), []
    for index in range(count):
        decibels = random.uniform(0, 15, (links, links)) + 12 * np.eye(links)
        gains = 10 ** (decibels / 10) * random.exponential(size=(links, links))
        p_max = 10 ** random.uniform(-2, 1)
        label = optimise(gains, p_max) if index < labelled else np.zeros(links)
        values = {"gains": gains, "p_max": [p_max], "label": label}
        samples.append(
            {name: torch.tensor(value, dtype=torch.float32) for name, value in values.items()}
            | {"has_label": torch.tensor(index < labelled)}
        )
    return samples


def perceptron(inputs: int, width: int, outputs: int, *, zero: bool = False) -> nn.Sequential:
    last = nn.Linear(width, outputs)
    if zero:  # So that a block changes nothing until it is trained.
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
    return nn.Sequential(
        nn.Linear(inputs, width), nn.GELU(), nn.Linear(width, width), nn.GELU(), last
    )


class DenseBlock(nn.Module):
    """Sees all links at once, and so is tied to their number and order."""

    def __init__(self, links: int, width: int) -> None:
        super().__init__()
        self.net = perceptron(links * (NODE_FEATURES + links), 2 * width, links, zero=True)

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        change: Tensor = self.net(torch.cat([nodes, edges], -1).flatten(1))
        return change


class GraphBlock(nn.Module):
    """Each link hears from every other, and all decide by the same rule."""

    def __init__(self, links: int, width: int) -> None:
        super().__init__()
        self.message = perceptron(2 * NODE_FEATURES + 2, width, width)
        self.decide = perceptron(NODE_FEATURES + width, width, 1, zero=True)

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        own, other = torch.broadcast_tensors(nodes[:, :, None], nodes[:, None])
        messages = self.message(torch.cat([own, other, edges[..., None], edges.mT[..., None]], -1))
        others = 1 - torch.eye(nodes.shape[1], device=nodes.device)
        heard = (messages * others[..., None]).sum(2)
        change: Tensor = self.decide(torch.cat([nodes, heard], -1))[..., 0]
        return change


class Unrolled(nn.Module):
    def __init__(self, blocks: list[nn.Module]) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(blocks)

    def forward(self, gains: Tensor, p_max: Tensor, depth: int | None) -> Tensor:
        direct, edges = gains.diagonal(0, 1, 2), torch.log1p(gains) / 3
        level = torch.ones_like(direct)  # The logit of p / p_max, which keeps p within its bounds.
        for block in self.blocks[:depth]:
            power = p_max * torch.sigmoid(level)
            interference = (gains * power[:, None]).sum(2) - direct * power
            features = [
                torch.log1p(direct) / 3,
                torch.log(p_max).expand_as(direct) / 3,
                torch.log(power + 1e-4) / 3,
                torch.log1p(interference.relu()) / 3,
                efficiencies(power, gains),
            ]
            level = level + 3 * block(torch.stack(features, -1), edges)
        return p_max * torch.sigmoid(level)


class PowerAllocation(Task):
    selection_metric = "objective"
    selection_mode = "max"

    def __init__(
        self,
        seed: int,
        links: int = 4,
        blocks: int = 3,
        kind: Literal["graph", "mlp"] = "graph",
        shared: bool = False,
        width: int = 32,
        channels: int = 4096,
        labels: int = 0,
        held_out: int = 128,
    ) -> None:
        if kind not in ("graph", "mlp"):
            raise ValueError("kind is graph or mlp")
        self.splits = {
            "train": draw_channels(channels, links, labels, [seed, 0]),
            "validation": draw_channels(held_out, links, held_out, [seed, 1]),
            "test": draw_channels(held_out, links, held_out, [seed, 2]),
        }
        block = GraphBlock if kind == "graph" else DenseBlock
        made: list[nn.Module] = [block(links, width) for _ in range(1 if shared else blocks)]
        self.model = Unrolled(made * blocks if shared else made)
        self.weights = {"efficiency": 1.0, "monotonicity": 1.0, "hinged": 1.0 if labels else 0.0}

    def score(self, batch: dict[str, Tensor]) -> Scores:
        gains, p_max, label = batch["gains"], batch["p_max"], batch["label"]

        def objective(power: Tensor) -> Tensor:
            total: Tensor = efficiencies(power, gains).sum(1)
            return total

        power = self.model(gains, p_max, self.depth)
        achieved, reference = objective(power), objective(label)
        # A larger budget allows all that a smaller one does, so it must do no worse.
        with_more = objective(self.model(gains, 1.25 * p_max, self.depth))
        distance = ((power - label).abs() / p_max).mean(1)
        return Scores(
            losses={
                "efficiency": -achieved,
                "monotonicity": monotonicity_loss(achieved, with_more),
                "hinged": hinged_loss(distance, -achieved, -reference),
            },
            metrics={
                "objective": achieved,
                "full_power": objective(p_max.expand_as(power)),
                "optimiser": reference,
            },
            applies={"hinged": batch["has_label"], "optimiser": batch["has_label"]},
        )


class Verdict(Hook):
    def __init__(self, rank: int) -> None:
        self.rank = rank

    def on_end(self, view: Any) -> None:
        best = view.position.best_values
        if self.rank == 0 and best:
            ours, full, theirs = (
                best[f"{n}_test"] for n in ("objective", "full_power", "optimiser")
            )
            print(
                f"On unseen channels: the network {ours:.3f}, full power {full:.3f}, the optimiser "
                f"{theirs:.3f}. The network reaches {ours / theirs:.1%} of the optimiser."
            )
