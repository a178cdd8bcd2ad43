import numpy as np
import pytest

from hpc_train import InputError
from hpc_train.training.position import Position
from hpc_train.training.schedule import Schedule, StagePlan, make_decay


def stage(decay="linear", arguments=None, warmup=0.1, **settings):
    return StagePlan(2.0, make_decay(decay, arguments), warmup, **settings)


def schedule(stages=None, n_epochs=None, max_steps=None, time_budget=None, **settings):
    limits = {"n_epochs": n_epochs, "max_steps": max_steps, "time_budget": time_budget}
    limits = {name: limit for name, limit in limits.items() if limit}
    stages = stages or [stage(**settings)]
    return Schedule(limits, stages, batches_per_epoch=10, evaluation_batches=0)


def follow(plan, at):
    """The rates until the end, at one second a step."""
    plan.begin(at)
    rates = []
    while not plan.ended_by(at):
        if plan.stage_is_over(at):
            at.stage += 1
            plan.begin_stage(at)
        rates.append(plan.rate(at))
        at.epoch, at.batch = divmod(at.step + 1, 10)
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


@pytest.mark.parametrize(
    ("decay", "arguments", "by_epoch"),
    [
        ("step", {"step_size": 3, "gamma": 0.5}, [1, 1, 1, 0.5]),
        ("step", None, [1, 0.3, 0.09, 0.027]),
        ("multistep", {"milestones": [1, 3]}, [1, 0.1, 0.1, 0.01]),
        ("multistep", None, [1, 1, 1, 0.1]),
        ("exponential", {"gamma": 0.5}, [1, 0.5, 0.25, 0.125]),
        ("exponential", None, [1, 0.1**0.5, 0.1, 0.1**1.5]),
        ("linear", {"end_factor": 0.2}, [1, 0.8, 0.6, 0.4]),
    ],
)
def test_decays_at_each_epochs_start(decay, arguments, by_epoch):
    plan = schedule(n_epochs=4, warmup=0, decay=decay, arguments=arguments)
    np.testing.assert_allclose(follow(plan, Position())[::10] / 2, by_epoch)


def test_a_plateau_cuts_the_rate_and_survives_a_resume():
    at, rates, state = Position(), [], None
    for cost in [3, 2, 2, 2, 1, 1, 1, 1, 1]:
        plan = schedule(max_steps=9, warmup=0, decay="plateau", arguments={"patience": 1})
        plan.load_state_dict(state or {})
        plan.begin(at)
        plan.observe(at, cost)
        rates.append(plan.rate(at))
        state = plan.state_dict()
    assert rates == [2, 2, 2, 1, 1, 1, 0.5, 0.5, 0.25]


@pytest.mark.parametrize("budget", ["max_steps", "time_budget"])
def test_stages_take_their_own_budget_or_their_share_of_the_rest(budget):
    stages = [stage(warmup=0, share=3), stage(warmup=0, limits={budget: 20}), stage(warmup=0)]
    rates = follow(schedule(stages, **{budget: 100}), Position(closing_seconds=0.0))
    starts = np.flatnonzero(rates == 2)
    np.testing.assert_allclose(starts, [0, 60, 80], atol=2 * (budget == "time_budget"))
    assert len(rates) == 100


def test_the_last_stage_ends_a_run_without_a_budget():
    plan, at = schedule([stage(limits={"n_epochs": 1}), stage(limits={"max_steps": 3})]), Position()
    assert len(follow(plan, at)) == 13
    assert plan.ended_by(at) == "the last stage's end"


def test_a_bad_argument_is_named():
    with pytest.raises(InputError, match="Did you mean 'milestones'"):
        make_decay("multistep", {"milestone": [3]})
    with pytest.raises(InputError, match="gamma must be a number from 0 to 1"):
        make_decay("step", {"gamma": 3})


@pytest.mark.parametrize(("cost", "late"), [(1, [0, 0, 0]), (10, [0, 1, 1])])
def test_a_costly_validation_leaves_the_last_steps_their_time(cost, late):
    plan = Schedule({"time_budget": 100}, [stage()], 10, evaluation_batches=1, held_out_cost=cost)
    places = [Position(step=5, step_seconds=1, seconds=seconds) for seconds in (87, 89, 99)]
    assert plan.closing_seconds(places[0]) == pytest.approx(0.4 * cost)
    assert [plan.is_too_late_to_validate(at) for at in places] == late
