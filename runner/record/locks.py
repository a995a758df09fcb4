"""Whether somebody is still working on a folder. The kernel frees the lock of a killed process."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

LOCK = ".lock"


@contextmanager
def working_on(folder: Path, wait: bool = True) -> Iterator[bool]:
    """Yields whether the lock was taken, which without `wait` it may not be."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / LOCK).open("a") as file:
        taken = True
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            taken = False
        except OSError:
            pass  # some cluster file systems have no locks, which must not cost the run
        yield taken


def is_in_use(folder: Path) -> bool:
    if not (folder / LOCK).exists():
        return False
    with working_on(folder, wait=False) as taken:
        return not taken
