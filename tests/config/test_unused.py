"""Options without effect get a warning, and one that would keep the worst weights is refused."""

import pytest
from support import command, job_file, plain_set, train

from hpc_train import InputError
from hpc_train.runs.defaults import unused_warnings, with_defaults
from hpc_train.runs.options import parse_options
from hpc_train.runs.resume import storable


def subjects(**values):
    given = parse_options(values)
    lines = unused_warnings(given, with_defaults(given, 1))
    return [line.removeprefix("Warning: ").partition(" has no effect")[0] for line in lines]


@pytest.mark.parametrize(
    ("subject", "values", "cure"),
    [
        ("mirror_negate", {"mirror_negate": "v", "mirror": "none"}, {"mirror": "y"}),
        ("scale", {"scale": 1, "preprocess_type": "standardization"}, {"preprocess_type": None}),
        ("scale", {"scale": 4, "preprocess_type": "none"}, {"preprocess_type": None}),
        ("loss_args viscosity", {"loss_args": "viscosity=0.1"}, {"losses": "momentum"}),
        ("loss_args huber_delta", {"loss_args": "huber_delta=1"}, {"loss_type": "huber_loss"}),
        (
            "loss_args monotone_sign",
            {"loss_args": "monotone_sign=1", "losses": "mae,monotonicity=0"},
            {"losses": "monotonicity"},
        ),
        ("loss_args spacing", {"loss_args": "spacing=0.5"}, {"metrics": "divergence"}),
        ("workers", {"workers": 8, "loading": "memory"}, {"loading": "stream"}),
        ("chunk_memory", {"chunk_memory": 1, "model_name": "UNet"}, {"model_name": None}),
        ("max_reinits", {"max_reinits": 9, "init_from": "old"}, {"init_from": None}),
        ("beta_2", {"beta_2": 0.5, "optimizer": "sgd"}, {"stages": "sgd,adam"}),
        ("beta_1", {"beta_1": 0.5, "optimizer": "rmsprop"}, {"optimizer": "sgd"}),
        (
            "beta_1",
            {"beta_1": 0.5, "optimizer": "sgd", "optimizer_args": "momentum=0.8"},
            {"optimizer_args": "nesterov=true"},
        ),
        ("lr", {"lr": 0.5, "stages": [{"lr": 0.1}]}, {"stages": [{"lr": 0.1}, {}]}),
        (
            "stages (the share of stage 1)",
            {"stages": [{"share": 2, "n_epochs": 1}]},
            {"stages": [{"share": 2}]},
        ),
        (
            "monitor_every",
            {"monitor_every": "2 steps", "monitors": [{"name": "mass_flux", "every": 1}]},
            {"monitors": "mass_flux"},
        ),
    ],
)
def test_an_option_without_effect_is_named(subject, values, cure):
    assert subjects(**values) == [subject]
    assert subjects(**values | cure) == []


@pytest.mark.parametrize("preset", ["fast", "paper"])
@pytest.mark.parametrize("optimizer", ["sgd", "rmsprop", "lbfgs"])
def test_the_defaults_that_a_config_file_lists_are_not_the_users(preset, optimizer):
    values = {"preset": preset, "optimizer": optimizer, "preprocess_type": "none"}
    values |= {"loading": "memory", "model_name": "UNet", "init_from": "old"}
    assert subjects(**storable(with_defaults(parse_options(values), 1))) == []


def test_a_run_warns_once_and_keeps_the_warning_in_its_log(tmp_path, capsys):
    options = {"data_dir": plain_set(tmp_path / "data"), "model_name": "toys:Normalised"}
    options |= {"run_dir": "run", "mirror_negate": "v", "dropout": 0.1}
    train(**options, max_steps=1)
    said = capsys.readouterr().out
    for warning in ("mirror_negate has no effect, since mirror is off", "dropout has no effect"):
        assert warning in said and warning in (tmp_path / "run/log_rst000.txt").read_text()
    train(**options, max_steps=2)
    assert "no effect" not in capsys.readouterr().out


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"stages": "adam,sgd"},
        {"early_stop_metric": "rel_l2_train"},
        {"early_stop_metric": "rel_l2_u", "monitors": "gradient_norm"},
        {"task": "toys:Regression"},
        {"task": "toys:Regression", "early_stop_metric": "square"},
    ],
)
def test_keeping_the_largest_error_is_refused(tmp_path, values):
    with pytest.raises(InputError, match="early_stop_mode max would keep the worst weights"):
        train(data_dir=plain_set(tmp_path / "data"), early_stop_mode="max", **values)
    assert not (tmp_path / "runs").exists()


def test_a_study_refuses_it_before_any_member_starts(tmp_path):
    job = job_file(plain_set(tmp_path / "data"), early_stop_mode="max")
    with pytest.raises(InputError, match="worst weights"):
        command("study", "repeat", job, "--dry_run")


def test_a_run_that_began_with_it_resumes(tmp_path, monkeypatch):
    options = {"task": "toys:Regression", "early_stop_mode": "max", "run_dir": "run"}
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("hpc_train.runs.train.refuse_keeping_the_worst", lambda *_: None)
        train(**options, n_epochs=1)
    train(**options, n_epochs=2)
    assert "Epoch 1" in (tmp_path / "run/log_rst001.txt").read_text()
