import numpy as np
import pytest

from hpc_train.training.position import Position
from hpc_train.training.schedule import Schedule


def schedule(**settings):
    usual = {"peak_rate": 2.0, "warmup": 0.1, "decay": "linear", "steps_per_epoch": 10}
    limits = {"n_epochs": None, "max_steps": None, "time_budget": None, "evaluation_batches": 0}
    return Schedule(**usual | limits | settings)


def follow(plan, at):
    """The rates until the end, at one second a step."""
    plan.begin(at)
    rates = []
    while not plan.ended_by(at):
        rates.append(plan.rate(at))
        at.step, at.seconds, at.step_seconds = at.step + 1, at.seconds + 1, 1.0
    return np.array(rates)


@pytest.mark.parametrize(
    ("limits", "reason"),
    [
        ({"n_epochs": 10, "max_steps": 500}, "n_epochs"),
        ({"max_steps": 100, "time_budget": 999}, "max_steps"),
        ({"time_budget": 105}, "time_budget"),
    ],
)
def test_the_rate_rises_and_decays_within_the_nearest_limit(limits, reason):
    plan, at = schedule(**limits), Position(step_seconds=1.0, closing_seconds=5.0)
    rates = follow(plan, at)
    assert plan.ended_by(at) == reason
    expected = [*np.linspace(0.2, 2, 10), *np.linspace(2, 0, 90, endpoint=False)]
    np.testing.assert_allclose(rates, expected)


def test_an_extension_warms_up_and_decays_again():
    first, longer, at = schedule(n_epochs=10), schedule(n_epochs=20), Position()
    rates = follow(first, at)
    longer.load_state_dict(first.state_dict())
    np.testing.assert_allclose(follow(longer, at), rates)


def test_other_decays():
    assert follow(schedule(max_steps=4, warmup=0, decay="constant"), Position()).tolist() == [2] * 4
    cosine = follow(schedule(max_steps=3, warmup=0, decay="cosine"), Position())
    np.testing.assert_allclose(cosine, [2, 1.5, 0.5])
