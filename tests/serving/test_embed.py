import math
import shutil

import h5py
import numpy as np
import pytest
import torch
import xarray as xr
from matplotlib.image import imread
from support import flags, infer, plain_fields, train, write_h5
from torch import nn

from hpc_train.cli.trained import embed
from hpc_train.models.choice import make_network
from hpc_train.models.latent import MAX_FEATURES, choose_layer, reading_latents
from hpc_train.models.network import NetworkSpec
from hpc_train.runs.options import parse_options
from hpc_train.serving import embed as embedding_run
from hpc_train.serving.embed.projection import project
from hpc_train.util import extras
from hpc_train.util.errors import InputError

pytest.importorskip("sklearn")

OWN = """
from torch import nn

class Hourglass(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.down = nn.Conv2d(in_channels, 3, 2, 2)
        self.waist = nn.Conv2d(3, 5, 2, 2)
        self.clip = nn.ReLU(inplace=True)
        self.up = nn.ConvTranspose2d(5, out_channels, 4, 4)
        self.idle = nn.Tanh()

    def forward(self, inputs):
        return self.up(self.clip(self.waist(self.down(inputs))))
"""
ODD = r"cost/$\nope$"
NETWORKS = ["AMR_Net", "Pix2PixHD", "UNet", "Patched_UNet"]


def run_embed(run, *words, **options):
    words = [run, *words, *flags(**{"device": "cpu", "out": "out", **options})]
    embed.main([str(word) for word in words], standalone_mode=False)


def embedded(run, *words, **options):
    run_embed(run, *words, out="map.nc", **options)
    return xr.load_dataset("map.nc")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """On a set without split folders, whose shots have parameters of every kind."""
    folder = tmp_path_factory.mktemp("embed")
    for n in range(10):
        fields = plain_fields(n) | {"Re": np.full((16, 16), 5.0 + n), "angle": -n, "split": 2 * n}
        with h5py.File(write_h5(folder / "data" / f"$^{n}$.h5", fields), "a") as file:
            file.attrs.update({"note": "text"} | ({ODD: 3.0 * n} if n != 4 else {}))
    train(data_dir=folder / "data", run_dir=folder / "$_$", inputs="SDF,Re", n_epochs=2)
    return folder / "$_$"


def test_the_file_agrees_with_infer_and_with_the_shots(run):
    embed.main([str(run), "--device", "cpu"], standalone_mode=False)
    file, picture = sorted((run / "embedding").iterdir())
    found = xr.load_dataset(file)
    assert imread(picture).std() > 0.05
    assert all(variable.attrs["long_name"] for variable in found.variables.values())
    assert (found.format_version, found.layer, found.perplexity) == (1, "generator.bottom", 3)

    infer(run)
    for split in ("validation", "test"):
        scored = xr.load_dataset(next((run / "inference").glob(f"predictions_{split}_*")))
        own = found.isel(sample=found.split == split)
        assert list(own.shot.values) == list(scored.shot.values)
        for name in ("rel_l2", "rel_l2_v"):
            np.testing.assert_allclose(own[name], scored[name], rtol=1e-4)
        np.testing.assert_allclose(own.solid_fraction, (scored.SDF <= 0).mean(("y", "x")))

    number = np.array([int(name.strip("$^")) for name in found.shot.values])
    assert sorted(number) == list(range(10))
    np.testing.assert_array_equal(found.Re, 5 + number)
    np.testing.assert_array_equal(found.angle, -number)
    np.testing.assert_array_equal(found.parameter_split, 2 * number)
    np.testing.assert_array_equal(found.cost___nope_, np.where(number == 4, np.nan, 3 * number))

    centred = (found.features - found.features.mean("sample")).values
    left, singular, _ = np.linalg.svd(centred, full_matrices=False)
    np.testing.assert_allclose(abs(found.pca[:, :2]), abs(left * singular)[:, :2], atol=1e-3)
    shares = singular**2 / (singular**2).sum()
    np.testing.assert_allclose(found.pca_explained_variance_ratio, shares[:9], atol=1e-4)


def test_splits_epochs_and_a_colour_with_an_odd_name(run):
    first = embedded(run, "--splits", "val", "train", color_by=ODD, load_nth_state_file=0)
    assert list(first.split.values) == ["train"] * 8 + ["validation"]
    last = embedded(run, splits="validation", color="split", load_nth_state_file=1)
    assert (first.epoch, last.epoch) == (0, 1)
    assert last.tsne.values.tolist() == [[0, 0]]
    assert not np.allclose(first.features[-1], last.features[0])


def test_refusals_write_nothing(run, tmp_path, monkeypatch):
    (tmp_path / "other").mkdir()
    shutil.copy(run.parent / "data" / "$^0$.h5", tmp_path / "other" / "new.h5")
    for options, message in [
        (
            {"color": "angel"},
            "none of split, rel_error, .*rel_l2, .*solid_fraction, Re, .*mean 'angle'",
        ),
        ({"layer": "bottom"}, r"(?s)'bottom' is no module.*generator\.bottom  \(1, "),
        ({"splits": "training"}, "'training' is none of"),
        ({"splits": "train", "data_dir": "other"}, "has no train samples, only test"),
        ({"perplexity": "nan"}, "from 1 up"),
        ({"load_nth_state_file": 7}, "epochs kept are: 0, 1"),
    ]:
        with pytest.raises(InputError, match=message):
            run_embed(run, **options)
    with pytest.raises(InputError, match="does not exist"):
        run_embed("nowhere")
    monkeypatch.setattr(embedding_run, "MAX_SAMPLES", 9)
    with pytest.raises(InputError, match="10 samples, and the limit is 9"):
        run_embed(run)
    monkeypatch.setattr(extras.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"\.\[embed\]"):
        run_embed(run)
    assert not (tmp_path / "out").exists()


def test_a_users_network_and_task(run, tmp_path, monkeypatch):
    (tmp_path / "hourglass.py").write_text(OWN)
    monkeypatch.syspath_prepend(tmp_path)
    train(data_dir=run.parent / "data", run_dir="a", model_name="hourglass:Hourglass", max_steps=1)
    found = embedded("a", splits="test")
    assert (found.layer, found.sizes["feature"]) == ("waist", 5 * 4 * 4)
    assert found.features.min() < 0  # From before the ReLU that overwrites them.
    with pytest.raises(InputError, match=r"(?s)'idle' gives no tensor.*\n  down  \(1, 3, 8, 8\)"):
        run_embed("a", layer="idle")
    train(task="toys:Regression", run_dir="b", max_steps=1)
    with pytest.raises(InputError, match="embed needs a flow model"):
        run_embed("b")


def features_of(network, inputs, layer=None):
    dim = inputs.dim() - 2
    with torch.no_grad():
        layer = choose_layer(network.eval(), layer, dim, lambda: network(inputs))
        with reading_latents(network, layer, dim) as take:
            network(inputs)
            return layer, take()


def network_of(name, grid, **options):
    torch.manual_seed(0)
    return make_network(NetworkSpec(1, 2, grid, 2), parse_options({"model_name": name, **options}))


@pytest.mark.parametrize("grid", [(32, 44), (16, 16, 16)])
@pytest.mark.parametrize("preset", ["fast", pytest.param("paper", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", NETWORKS)
def test_each_network_has_a_bottleneck_that_tells_places_apart(name, preset, grid):
    network = network_of(name, grid, preset=preset, chunk_memory=1e-9)
    inputs = torch.zeros(1, 1, *grid)
    inputs[..., :4] = 100
    layer, one = features_of(network, inputs)
    assert layer.endswith("bottom") or layer == "generator.12"
    assert 100 < len(one) <= MAX_FEATURES
    assert not torch.equal(one, features_of(network, inputs.flip(-1))[1])
    assert not any(module._forward_hooks for module in network.modules())


def test_finer_levels_give_all_their_patches_whatever_the_chunks():
    inputs = torch.randn(1, 1, 32, 32)
    whole, chunked = (network_of("AMR_Net", (32, 32), chunk_memory=gb) for gb in (1, 1e-9))
    one, other = (features_of(n, inputs, "enhancers.0.block")[1] for n in (whole, chunked))
    assert torch.equal(one, other) and math.isfinite(chunked.chunk_bytes)
    patched = network_of("Patched_UNet", (32, 32))
    coarse, fine = (features_of(patched, inputs, f"nets.{n}.trunk.bottom")[1] for n in (0, 1))
    assert len(fine) == 4 * len(coarse)


def test_large_outputs_are_pooled_to_the_limit():
    network = network_of("UNet", (16, 16))
    network.net = nn.Sequential(nn.Conv2d(1, 600, 1), nn.Flatten())
    inputs = torch.randn(1, 1, 16, 16)
    assert len(features_of(network, inputs, "net.0")[1]) == 600 * 3 * 3
    assert len(features_of(network, inputs, "net.1")[1]) == MAX_FEATURES


@pytest.mark.parametrize("count", [1, 2, 3])
def test_up_to_three_samples_keep_their_distances(count):
    features = np.random.default_rng(0).normal(size=(count, 20)).astype(np.float32)
    found = project(features, 30, 0)
    assert found.perplexity == 0 and found.tsne.shape == (count, 2)
    before, after = (np.linalg.norm(x[:, None] - x, axis=2) for x in (features, found.tsne))
    np.testing.assert_allclose(after, before, atol=1e-4)


def test_tsne_keeps_clusters_and_follows_its_seed():
    group = np.arange(12) % 3
    features = np.random.default_rng(0).normal(size=(12, 20)) + 20 * np.eye(20)[group]
    one, again, other = (project(features, 30, seed).tsne for seed in (0, 0, 1))
    assert np.array_equal(one, again) and not np.allclose(one, other)
    distances = np.linalg.norm(one[:, None] - one, axis=2)
    same = group[:, None] == group
    assert distances[same].max() < distances[~same].min()
    assert not project(np.ones((5, 20)), 30, 0).tsne.any()
