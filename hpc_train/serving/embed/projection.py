"""Latent features projected by PCA and t-SNE, and their NetCDF file."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hpc_train.geometry.grids import Array
from hpc_train.problems.latents import LatentReader
from hpc_train.util.netcdf import Attribute, add_variable, new_netcdf

_COMPONENTS = 50
_FEWEST_FOR_TSNE = 4  # Three points lie in a plane already.


@dataclass(frozen=True)
class Projection:
    features: Array
    pca: Array  # Of at least two components; those that the samples do not span are 0.
    variance: Array
    variance_ratio: Array
    tsne: Array
    perplexity: float  # As used. With 0, `tsne` repeats the first two components.


def project(features: Array, perplexity: float, seed: int) -> Projection:
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    count = len(features)
    is_varied = np.ptp(features, axis=0).any()
    spanned = min(_COMPONENTS, count - 1, features.shape[1]) if is_varied else 0
    pca = np.zeros((count, max(2, spanned)), np.float32)
    variance, ratio = np.zeros((2, pca.shape[1]))
    if spanned:
        # Not the user's seed, so that only the t-SNE map depends on that.
        analysis = PCA(spanned, svd_solver="randomized", random_state=0)
        pca[:, :spanned] = analysis.fit_transform(features)
        variance[:spanned] = analysis.explained_variance_
        ratio[:spanned] = analysis.explained_variance_ratio_
    if count < _FEWEST_FOR_TSNE or not spanned:
        return Projection(features, pca, variance, ratio, pca[:, :2], 0.0)
    perplexity = min(perplexity, (count - 1) / 3)  # t-SNE needs 3 x perplexity neighbours.
    scaled = pca / pca[:, 0].std()
    # Starting near the PCA map keeps the large-scale order; the noise lets seeds differ.
    start = 1e-4 * (scaled[:, :2] + np.random.default_rng(seed).normal(0, 0.2, (count, 2)))
    # scikit-learn's own rate has a floor of 50, which flings the points of a small set apart.
    rate = max(count / 48, min(50, count / 4))
    tsne = TSNE(perplexity=perplexity, init=start, learning_rate=rate, random_state=seed)
    return Projection(features, pca, variance, ratio, tsne.fit_transform(scaled), perplexity)


def write_embedding(
    path: Path, samples: LatentReader, found: Projection, attributes: Mapping[str, Attribute]
) -> None:
    by_sample = {
        **{name: ((), c.values, c.long_name) for name, c in samples.columns.items()},
        "features": (("feature",), found.features, "latent features, pooled over the grid"),
        "pca": (("component",), found.pca, "principal components of the features"),
        "tsne": (("tsne_axis",), found.tsne, "t-SNE coordinates"),
    }
    by_component = {
        "pca_explained_variance": (found.variance, "variance along the component"),
        "pca_explained_variance_ratio": (found.variance_ratio, "share of the features' variance"),
    }
    labels = {
        "shot": (samples.shots, "stem of the source file"),
        "split": (samples.splits, "train, validation or test"),
    }
    with new_netcdf(path, {**attributes, "perplexity": found.perplexity}) as file:
        for name, (texts, long_name) in labels.items():
            add_variable(file, name, ("sample",), np.array(texts, object), long_name=long_name)
        for name, (axes, values, long_name) in by_sample.items():
            add_variable(
                file, name, ("sample", *axes), values, long_name=long_name, coordinates="shot split"
            )
        for name, (values, long_name) in by_component.items():
            add_variable(file, name, ("component",), values, long_name=long_name)
