"""When a run takes a checkpoint, and when it writes to the disk.

Short epochs would keep a shared file system busy. So a routine checkpoint is first taken in
memory, and the disk is brought up to date only once in a while. All inputs here are agreed between
the ranks, so that all of them decide alike.
"""

from dataclasses import dataclass

from hpc_train.training.checkpoints import KEEP_LAST
from hpc_train.training.position import Position

FLOOR_SECONDS = 10.0
# A result file is rewritten whole. The floor rises with its length, so that the rewrites take a
# fixed share of the time however many epochs there are.
ROWS_PER_SECOND = 200


def floor_has_passed(at: Position, last_write: float) -> bool:
    """Whether a routine write may follow the one at `last_write`, on the run's clock."""
    rows = at.epoch - at.segment_start
    return at.seconds - last_write >= max(FLOOR_SECONDS, rows / ROWS_PER_SECOND)


@dataclass(frozen=True)
class SavePolicy:
    """Each method is asked once an epoch has closed, so `at.epoch` counts that epoch too."""

    every_epochs: int | None  # As the user has stated it.
    keep_every_epochs: int
    is_chained: bool  # Whether the segment has an explicit number.

    def keeps(self, at: Position, *, finished: bool) -> bool:
        """Whether this epoch's checkpoint stays for good."""
        if self.is_chained and finished:
            return True
        if at.batch:  # The budget has ended within the epoch.
            return False
        # The published AMR-Net keeps a segment's epochs 0, 10, ..., and its scripts load those.
        as_published = (at.epoch - 1 - at.segment_start) % self.keep_every_epochs == 0
        return at.epoch % self.keep_every_epochs == 0 or (self.is_chained and as_published)

    def overrides_floor(self, at: Position, epochs_left: int | None) -> bool:
        """Whether this epoch's checkpoint is written however recent the last one is."""
        if self.every_epochs is not None:
            return at.epoch % self.every_epochs == 0
        # Which epochs a finished run can load must not depend on the machine's speed.
        return epochs_left is not None and epochs_left < KEEP_LAST
