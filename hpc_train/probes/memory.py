"""How much memory this process uses, and how much more it may take."""

import resource
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import torch

_GB = 1e9


class MeasureMemory:
    """Memory in GB at the last `measure`.

    On CUDA, `reserved` is the most that torch's allocator has held and `alloc` the most that
    tensors have taken. On the CPU they are the process's peak and current resident memory.
    """

    def __init__(self, device: str | torch.device = "cpu") -> None:
        self._device = torch.device(device)
        self.measure()

    def measure(self) -> None:
        if self._device.type == "cuda":
            self._reserved = torch.cuda.max_memory_reserved(self._device)
            self._alloc = torch.cuda.max_memory_allocated(self._device)
        else:
            self._alloc = psutil.Process().memory_info().rss
            self._reserved = max(_peak_resident(), self._alloc)

    def reserved(self) -> float:
        return self._reserved / _GB

    def alloc(self) -> float:
        return self._alloc / _GB


def _peak_resident() -> int:
    if sys.platform == "linux":
        # getrusage would report the launcher's peak, which a process inherits across exec.
        for line in Path("/proc/self/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return 1024 * int(line.split()[1])
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def available_bytes() -> int:
    """The memory that is still available on this host, within the job's cgroup limit."""
    return min([int(psutil.virtual_memory().available), *cgroup_limits()])


def cgroup_limits(
    membership: Path = Path("/proc/self/cgroup"), mount: Path = Path("/sys/fs/cgroup")
) -> list[int]:
    """The memory limits of this process's cgroup and its parents. Slurm sets one on the job."""
    limits = []
    lines = membership.read_text().splitlines() if membership.exists() else []
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if not controllers:  # cgroup v2
            base, name = mount, "memory.max"
        elif "memory" in controllers.split(","):  # cgroup v1
            base, name = mount / "memory", "memory.limit_in_bytes"
        else:
            continue
        relative = Path(group.lstrip("/"))
        for folder in (relative, *relative.parents):
            with suppress(OSError, ValueError):  # It is not mounted here, or the limit is "max".
                limits.append(int((base / folder / name).read_text()))
    return limits
