"""Each against a case worked out from its paper's formula."""

import math

import pytest
import torch

from hpc_train import InputError, hinged_loss, monotonicity_loss
from hpc_train.distributed.communicator import SerialCommunicator
from hpc_train.training.aggregators import make_aggregator
from hpc_train.training.steppers.gradient import TermGradients

NOTHING = torch.zeros(0)


def test_uncertainty_weights_settle_at_one_over_each_loss():
    aggregator = make_aggregator("uncertainty", None, 2, 0)
    terms = torch.tensor([[4.0], [0.25]])
    aggregator.log_variance.data = torch.tensor([math.log(2), 0.0])
    assert aggregator(terms).item() == pytest.approx(4 / 2 + math.log(2) + 0.25)
    optimizer = torch.optim.SGD(aggregator.parameters(), 0.5)
    for _ in range(60):
        optimizer.zero_grad()
        aggregator(terms).backward()
        optimizer.step()
    assert aggregator.factors().tolist() == pytest.approx([0.25, 4], rel=1e-4)


def test_gradnorm_takes_the_papers_step():
    aggregator = make_aggregator("gradnorm", {"alpha": 1, "lr": 0.1}, 2, 0)
    shared = torch.nn.Parameter(torch.ones(2))
    terms = torch.tensor([[3.0, 4.0], [0.0, 3.0]]) @ shared[:, None]
    gradients = TermGradients(2, [shared], SerialCommunicator())
    gradients.add(terms)  # The norms are 5 and 3, and their mean is 4.
    aggregator.observe(torch.tensor([7.0, 3.0]), gradients.sums, 0)
    moved = torch.tensor([1 - 0.1 * 5 / 4, 1 + 0.1 * 3 / 4])
    first = 2 * moved / moved.sum()
    torch.testing.assert_close(aggregator.balance, first)
    # The second term has fallen to a quarter: its target is 0.4 of the mean, the first's 1.6.
    aggregator.observe(torch.tensor([7.0, 0.75]), gradients.sums, 1)
    moved = first + torch.tensor([0.1 * 5 / 4, -0.1 * 3 / 4])
    torch.testing.assert_close(aggregator.balance, 2 * moved / moved.sum())


@pytest.mark.parametrize("rho", [0, 1])
def test_relobralo_follows_the_papers_recurrence(rho):
    aggregator = make_aggregator("relobralo", {"alpha": 0.75, "temperature": 0.5, "rho": rho}, 2, 0)
    for step, losses in enumerate([[4.0, 2.0], [2.0, 2.0], [2.0, 0.5]]):
        aggregator.observe(torch.tensor(losses), NOTHING, step)

    def first_balance(one, other):
        return 2 * math.exp(one / 0.5) / (math.exp(one / 0.5) + math.exp(other / 0.5))

    remembered = 0.75 * 1 + 0.25 * first_balance(0.5, 1)
    history = remembered if rho else first_balance(0.5, 0.25)
    expected = 0.75 * history + 0.25 * first_balance(1, 0.25)
    assert aggregator.balance.tolist() == pytest.approx([expected, 2 - expected])


@pytest.mark.parametrize("name", ["gradnorm", "relobralo"])
def test_a_term_without_samples_or_at_zero_keeps_the_balance_finite(name):
    aggregator = make_aggregator(name, None, 2, 0)
    for step, losses in enumerate([[1.0, 0.0], [math.nan, 1.0], [0.5, 0.0], [0.5, 2.0]]):
        aggregator.observe(torch.tensor(losses), torch.tensor([1.0, 0.0]), step)
    assert aggregator.balance.sum().item() == pytest.approx(2)


def test_an_unknown_argument_is_named():
    with pytest.raises(InputError, match="Did you mean 'temperature'"):
        make_aggregator("relobralo", {"temprature": 1}, 2, 0)


def test_hinge_and_monotonicity():
    values = torch.tensor([1.0, 2.0, 3.0])
    assert hinged_loss(values, values, torch.full((3,), 2.0)).tolist() == [0, 0, 3]
    assert monotonicity_loss(values, torch.full((3,), 2.5)).tolist() == [0, 0, 0.5]
