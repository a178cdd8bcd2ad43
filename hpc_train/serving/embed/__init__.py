"""Embedding a data set's samples with a run's trained model."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from hpc_train.distributed.console import say
from hpc_train.problems.latents import Column
from hpc_train.problems.predictor import Predictor
from hpc_train.runfiles.names import HEADLINE
from hpc_train.serving.embed.picture import draw_embedding
from hpc_train.serving.embed.projection import project, write_embedding
from hpc_train.util.atomic import make_folder
from hpc_train.util.errors import InputError, suggest
from hpc_train.util.float32 import float32_precision
from hpc_train.util.netcdf import Attribute

MAX_SAMPLES = 50_000


def embed_run(
    predictor: Predictor,
    *,
    splits: Sequence[str],
    out: Path | None,
    colour: str | None,
    layer: str | None,
    perplexity: float,
    seed: int,
) -> None:
    """No `splits` stands for all. Every refusal of an option comes before the long pass."""
    weights = predictor.weights[0]
    with float32_precision(predictor.device):
        reader = predictor.latent_reader(splits, layer)
    if (count := len(reader.shots)) > MAX_SAMPLES:
        raise InputError(
            f"{reader.data_dir} gives {count:,} samples, and the limit is {MAX_SAMPLES:,}. Choose "
            "fewer with --splits, or a part of the set with --data_dir."
        )
    column = _colour(colour or HEADLINE, reader.columns)
    folder = out or weights.run / "embedding"
    file, picture = _outputs(folder, weights.epoch, column if colour else reader.error_name)
    make_folder(file.parent)
    say(f"Weights: {weights.checkpoint}")
    with float32_precision(predictor.device):
        features = reader.measure()
    say(f"Samples: {count}, each with {features.shape[1]} features from layer {reader.layer}.")
    found = project(features, perplexity, seed)
    if not found.perplexity:
        say("There are too few distinct samples for t-SNE, so `tsne` repeats the PCA coordinates.")
    elif found.perplexity < perplexity:
        say(f"The perplexity is lowered to {found.perplexity:.3g} for so few samples.")
    attributes: dict[str, Attribute] = {
        "model_name": weights.model_name,
        "checkpoint": weights.checkpoint.name,
        "epoch": weights.epoch,
        "data_dir": str(reader.data_dir),
        "layer": reader.layer,
        "seed": seed,
    }
    write_embedding(file, reader, found, attributes)
    title = f"{weights.run.name}: {weights.model_name} after epoch {weights.epoch}"
    draw_embedding(picture, reader, found, column, f"{title}, layer {reader.layer}")
    say(f"{file.name} and {picture.name} are in {file.parent.absolute()}.")


def _colour(wanted: str, columns: Mapping[str, Column]) -> str:
    """A column may also be named as the data name it, and in any letter case."""
    if wanted in columns:
        return wanted
    labels = {"split": "split"} | {name: column.long_name for name, column in columns.items()}
    for name, label in labels.items():
        if wanted.lower() in (name.lower(), label.lower()):
            return name
    raise InputError(
        f"--color: '{wanted}' is none of {', '.join(labels)}.{suggest(wanted, labels)}"
    )


def _outputs(out: Path, epoch: int, colour: str) -> tuple[Path, Path]:
    """The NetCDF file and the picture. `out` is their folder, or the name of either."""
    kind = "" if out.is_dir() else out.suffix.lower()
    if kind == ".png":
        return out.with_suffix(".nc"), out
    if kind in (".nc", ".h5"):
        return out, out.with_suffix(".png")
    return out / f"embedding_{epoch:03}.nc", out / f"embedding_{epoch:03}_{colour}.png"
