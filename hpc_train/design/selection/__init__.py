"""How a campaign chooses its next cases from a pool of prepared ones."""

from hpc_train.design.selection.candidate import Candidate
from hpc_train.design.selection.strategies import DEFAULT_STRATEGY, STRATEGIES, Strategy, choose

__all__ = ["DEFAULT_STRATEGY", "STRATEGIES", "Candidate", "Strategy", "choose"]
