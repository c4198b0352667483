"""Where the shipped files are, where compiled code is kept, and what cores and memory are free."""

import math
import os
from contextlib import suppress
from pathlib import Path


def shipped(folder: str) -> Path:
    """A wheel holds these folders inside the package; a checkout has them beside it."""
    package = Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parent / folder


def place(folder: Path, name: str) -> Path:
    """A name from a study is the same bytes on disk under any locale."""
    return folder / os.fsdecode(name.encode())


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("RXDSL_CACHE_DIR") or user_cache_path("rxdsl"))


def available_cores() -> int:
    return os.process_cpu_count() or 1


def free_memory() -> float:
    """In bytes, within any cap on this process's address space or on its job."""
    import psutil

    free, own = psutil.virtual_memory().available, psutil.Process()
    cap = own.rlimit(psutil.RLIMIT_AS)[0] if hasattr(own, "rlimit") else -1
    used = own.memory_info()
    return min(free, _job_memory() - used.rss, math.inf if cap < 0 else cap - used.vms)


def _job_memory(root: Path = Path("/")) -> float:
    """Slurm and containers cap a job through Linux control groups, which psutil does not see."""
    least = math.inf
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text(encoding="utf-8").splitlines():
            _, kinds, group = line.split(":", 2)
            name = {"": "{}/memory.max", "memory": "memory/{}/memory.limit_in_bytes"}.get(kinds)
            for level in (Path(group), *Path(group).parents) if name else ():
                with suppress(OSError, ValueError):
                    cap = root / "sys/fs/cgroup" / str(name).format(level).lstrip("/")
                    least = min(least, int(cap.read_bytes()))
    return least
