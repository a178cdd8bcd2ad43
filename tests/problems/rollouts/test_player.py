"""The report's player, in a real browser, and the thinning of long and large rollouts."""

import shutil
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from report.conftest import browser, view  # noqa: F401
from result_files import share
from support import command, infer, run, train
from waves import SMALL, wave_set

from hpc_train import load_predictions
from hpc_train.problems.rollouts.report import playing
from hpc_train.problems.rollouts.report.coarsening import Coarsener
from hpc_train.problems.rollouts.report.split import Rollouts
from hpc_train.problems.unsteady.report import grid_views
from hpc_train.report.page import Page
from hpc_train.runfiles.run import Run
from hpc_train.util.plotting.player import LEVELS

ODD = "<b>&'{{ 1 }}<!--<script> 流れ"
PIXELS = """canvas => {
    const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext('2d');
    copy.drawImage(canvas, 0, 0);
    return [...copy.getImageData(0, 0, canvas.width, canvas.height).data];
}"""


def pictures(tab, grid):
    """The values that the three panels show by their colour bars, and the ends of those."""
    tab.wait_for_selector("#player[aria-busy=false]")
    for panel in tab.locator("#player .panel").all():
        picture, bar = (np.array(c.evaluate(PIXELS)) for c in panel.locator("canvas").all())
        low, _, high = map(float, panel.locator(".ticks span").all_text_contents())
        distances = np.abs(picture.reshape(-1, 1, 4) - bar.reshape(-1, 4)).sum(2)
        values = low + (high - low) * distances.argmin(1) / (LEVELS - 1)
        values[picture[3::4] == 0] = np.nan
        yield values.reshape(grid)[::-1], low, high


def assert_shows(tab, truth, predicted, distance):
    fields = (truth, predicted, predicted - truth)
    for (found, low, high), field in zip(pictures(tab, truth.shape), fields, strict=True):
        expected = np.where(distance > 0, field.clip(low, high), np.nan)
        np.testing.assert_allclose(found, expected, rtol=0, atol=0.02 * (high - low))


def vorticity(sample, kind):
    u, v = (sample[name + kind] for name in "uv")
    return ((v.roll(x=-1) - v.roll(x=1) - u.roll(y=-1) + u.roll(y=1)) * 16 / 2).values


def test_the_player_shows_the_files_values(wave_data, wave_run, view, monkeypatch):  # noqa: F811
    shutil.copytree(wave_data / "test", "data")
    Path("data/flow6.nc").rename(f"data/{ODD}.nc")
    Path("data/flow7.nc").unlink()
    command("infer", wave_run, "--data_dir", "data", "--out_dir", "out", "--steps", 34)
    html = Page.html

    def with_one_plot(page):  # Drawing them all takes seconds.
        for section in page.sections[1:]:
            section.plots.clear()
        return html(page)

    monkeypatch.setattr(Page, "html", with_one_plot)
    command("report", "out")
    tab, sample = view(Path("out/report.html")), load_predictions("out").isel(sample=0)
    faults, distance = [], sample.SDF.values
    for event in ("console", "pageerror", "request"):
        tab.on(event, lambda fault: faults.append(fault))
    slider, caption = tab.locator("#player input"), tab.locator("#player output")
    assert ODD in tab.inner_text("#player [name=clip]") and not tab.locator("b").count()

    slider.fill("5")
    assert_shows(tab, *(vorticity(sample, kind)[5] for kind in ("", "_hat")), distance)
    moment, error = caption.inner_text().removesuffix(".").split(": rel_error ")
    assert moment == "Step 6, t = 1.75"
    assert share(error) == pytest.approx(float(sample.rel_error_by_step[5]), 5e-3)
    tab.select_option("#player [name=field]", "p")  # It varies by a millionth of its value.
    assert_shows(tab, sample.p.values[5], sample.p_hat.values[5], distance)
    ticks = tab.locator("#player .ticks").all_inner_texts()
    slider.press("ArrowRight")
    assert_shows(tab, sample.p.values[6], sample.p_hat.values[6], distance)

    tab.click("#player button")
    tab.wait_for_selector("#player output:not(:has-text('Step 7,'))")
    assert tab.inner_text("#player button") == "Pause"
    slider.press("Space")
    frame = int(slider.input_value())
    tab.wait_for_timeout(200)
    assert tab.inner_text("#player button") == "Play" and int(slider.input_value()) == frame

    slider.press("End")
    assert caption.inner_text() == "Step 34, t = 8.75."
    assert tab.locator("#player .picture p:visible").count() == 2
    assert tab.locator("#player .ticks").all_inner_texts() == ticks and not faults
    tab.emulate_media(media="print")
    assert tab.is_hidden("#player") and tab.is_visible("#frames_median img")

    with closing(tab.context.browser.new_context(java_script_enabled=False)) as plain:
        (tab := plain.new_page()).goto(Path("out/report.html").absolute().as_uri())
        assert tab.is_hidden("#player") and tab.is_visible("#frames_median img")


@pytest.mark.parametrize("steps", [1, 60, 61, 480, 5000])
@pytest.mark.parametrize("longest", [1, 2.7, np.inf])
def test_thinning_keeps_the_end_and_skips_no_more_than_it_may(steps, longest):
    stretches = playing.chosen_frames(steps, steps // 2, 60, longest)
    frames = [frame for own in stretches for frame in own]
    assert frames == sorted(set(frames)) and frames[0] >= 0 and frames[-1] == steps - 1
    assert min(steps, 30) <= len(frames) <= 60 and all(own.step <= longest for own in stretches)


def test_a_long_rollout_fits_its_room_and_still_oscillates(wave_run, monkeypatch):
    """An even choice of 8 among 64 frames would show one phase of the 8 in a period."""
    command("infer", wave_run, "--splits", "test", "--out_dir", "out", "--steps", 64)
    monkeypatch.setattr(playing, "MOST_BYTES", 5000)
    monkeypatch.setattr(playing, "_FEWEST_FRAMES", 8)
    rollouts = Rollouts(Run(Path("out")).predicted["test"])
    with closing(rollouts.files) as files:
        views = {"median": grid_views(files, rollouts.picks["median"])}
        (clip,) = playing.make_player(rollouts, views).clips
    assert clip.size <= 5000 and clip.rows < 16
    assert [text.split(",")[0] for text in clip.captions[:2]] == ["Step 1", "Step 2"]
    assert "to 64." in clip.note and "averaged to" in clip.note


def test_a_coarse_pixel_is_the_mean_of_its_fluid():
    solid = np.array([[0, 0, 1, 1], [0, 1, 1, 0]], bool)
    image = np.where(solid, np.nan, np.arange(8.0).reshape(2, 4))
    np.testing.assert_allclose(Coarsener(solid, 2)(image), [[5 / 3, np.nan]])


@pytest.mark.slow
def test_a_whole_page_in_three_dimensions_needs_no_torch(view):  # noqa: F811
    wave_set("data", {"train": [12, 12], "test": [12, 9, 12]}, grid=(8, 16, 16), walls=True)
    train(data_dir="data", run_dir="run", max_steps=2, **SMALL)
    infer("run")
    script = "import sys; sys.modules['torch'] = None; import hpc_train.plots; "
    script += "from hpc_train.cli.main import main; main()"
    run(sys.executable, "-c", script, "report", "run", "--figures", "figures")
    tab = view(Path("run/report.html"))
    worst = load_predictions("run").sortby("rel_error").isel(sample=-1, time=0)
    name = tab.locator("#player [name=clip] option").all_inner_texts()[-1]
    assert name.startswith(f"The worst test rollout: {worst.shot.item()}")
    tab.select_option("#player [name=clip]", name)
    tab.select_option("#player [name=field]", "u")
    plane = worst.sel(y=float(name.partition("plane y = ")[2]), method="nearest")
    assert_shows(tab, plane.u.values, plane.u_hat.values, plane.SDF.values)
    for plot in tab.evaluate("[...document.querySelectorAll('figure')].map(f => f.id)"):
        assert Path(f"figures/{plot}.pdf").is_file()
