"""The dominant frequency and the energy spectrum, against known signals."""

import numpy as np
import pytest

from hpc_train.problems.rollouts.lasting import dominant_frequency, frequency_error
from hpc_train.problems.unsteady.contents import EnergySpectrum


@pytest.mark.parametrize(("frames", "frequency"), [(48, 0.0831), (600, 0.0765), (30, 0.37)])
def test_the_frequency_is_found_between_the_bins_beside_a_drift_and_a_harmonic(frames, frequency):
    times = np.arange(frames)[:, None]
    phases = 2 * np.pi * (frequency * times + np.linspace(0, 1, 40))
    signals = 3 + 0.01 * times + np.sin(phases) + 0.4 * np.sin(2 * phases)
    assert dominant_frequency(signals) == pytest.approx(frequency, rel=2e-3)


def test_what_does_not_oscillate_has_no_frequency():
    times = np.arange(100.0)[:, None]
    for signals in (0 * times, np.exp(-times / 30), np.sin(times / 10), 1e-6 * np.sin(times)):
        assert np.isnan(dominant_frequency(signals))
    assert frequency_error(0.2, np.nan) == 1
    assert np.isnan(frequency_error(np.nan, 0.2))


@pytest.mark.parametrize("grid", [(32, 64), (16, 16, 15)])
def test_each_waves_energy_lies_in_its_shell(grid):
    *_, y, x = np.meshgrid(*(np.arange(cells) / cells for cells in grid), indexing="ij")
    field = 7 + 2 * np.sin(2 * np.pi * 2 * y) + np.cos(2 * np.pi * (3 * x - 4 * y))
    spectrum = EnergySpectrum(grid, [2 / cells for cells in grid], (True,) * len(grid))
    energy = spectrum(field[None, None])[0]
    np.testing.assert_allclose(spectrum.wavenumbers[[1, 4]], [2 * np.pi, 5 * np.pi])
    np.testing.assert_allclose(energy[[1, 4]], [1, 0.25])
    assert energy.sum() == pytest.approx(field.var() / 2)


def test_the_ends_of_an_axis_that_does_not_wrap_add_no_small_scales():
    ramp = np.tile(np.linspace(0, 1, 64), (1, 1, 64, 1))
    windowed, wrapped = (EnergySpectrum((64, 64), (1, 1), own)(ramp) for own in ((), (True, True)))
    assert windowed[0, 10:].sum() < 1e-3 * wrapped[0, 10:].sum()
