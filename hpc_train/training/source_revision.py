"""The revision of the network that a run takes over from the runs that it starts from."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hpc_train.training.checkpoint import load_checkpoint
from hpc_train.util.errors import InputError


def source_revision(sources: Sequence[str] | None) -> dict[str, int]:
    """As an option, from the first of `init_from`. One that cannot be read is refused later."""
    for source in (sources or ())[:1]:
        place = Path(source if Path(source).exists() else source.rpartition(":")[0] or source)
        with suppress(InputError):
            return {"network_revision": load_checkpoint(place).options["network_revision"]}
    return {}
