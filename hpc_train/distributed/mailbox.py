"""Messages between the ranks and whatever started them, as small files.

Launchers lose exit codes, and some die of a signal instead of passing it on. So `--ranks` and the
batch scripts name a path in HPC_TRAIN_MAILBOX, and each message is that path with a suffix.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

VARIABLE = "HPC_TRAIN_MAILBOX"
CTRL_C_NOTICE = b"\nStopping after this step. Press Ctrl-C again to exit at once.\n"
Kind = Literal["stop", "refused", "status"]


def post(kind: Kind, text: str, box: str | Path | None = None) -> None:
    if box := box or os.environ.get(VARIABLE):
        with suppress(OSError):
            Path(f"{box}.{kind}").write_text(text + "\n")


def read(kind: Kind, box: str | Path | None = None) -> str | None:
    if box := box or os.environ.get(VARIABLE):
        with suppress(OSError):
            return Path(f"{box}.{kind}").read_text().strip() or None
    return None
