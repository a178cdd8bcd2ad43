import pytest
import torch

from hpc_train.design.optimise.expressions import Expression, parse_constraints
from hpc_train.util.errors import InputError

VALUES = {"Cl": torch.tensor([1.0, 4.0]), "Cd": torch.tensor([0.5, -1.0]), "start": torch.tensor(8)}
WEIGHTS = torch.tensor([0.75, 0.25])


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (" Cl / Cd", [2, -4]),
        ("Cl^1.5/abs(Cd)", [2, 8]),
        ("-sqrt(Cl) + 2*(Cd - 1e0)", [-2, -6]),
        ("mean(Cl) * min(Cd) + max(Cl)", 2.25),
        ("12.5 %", 1),
    ],
)
def test_arithmetic(text, value):
    assert Expression(text, "--maximise")(VALUES, WEIGHTS).tolist() == pytest.approx(value)


@pytest.mark.parametrize(
    "text", ["", "Cl Cd", "Cl.real", "print(Cl)", "Cl[0]", "'a'", "max(Cl, Cd)", "Cl>1", "1e999"]
)
def test_all_else_is_refused(text):
    with pytest.raises(InputError, match="--maximise: cannot read"):
        Expression(text, "--maximise")


def test_constraints_name_their_quantity_first():
    found = parse_constraints("0.1 < thickness(0.7) <= 110%, Cl=0.4")
    assert [(own.text, own.sign) for own in found] == [
        ("thickness(0.7) >= 0.1", 1),
        ("thickness(0.7) <= 110%", -1),
        ("Cl = 0.4", 0),
    ]
    with pytest.raises(InputError, match="Keep the quotes"):
        parse_constraints("Cl")
    with pytest.raises(InputError, match="one side names a quantity"):
        parse_constraints("1<2")
