"""The default network for a set of trajectories."""

from hpc_train.datasets.layout import Layout


def choose_network(layout: Layout) -> tuple[str, str]:
    """Its name, and the reason."""
    if layout.masked:
        return "UNet", "the flow has walls inside the grid"
    return "Spectral", "the flow has no walls inside the grid"
