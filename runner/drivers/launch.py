"""The parent of every workload: `python launch.py SCRATCH_FOLDER`.

A profiler records its own environment, its command line and its child's output. So it is given
only this script, which reads the real ones from the scratch folder. Being the parent, the script
also times the workload apart from the profiler, and stops its whole tree when the runner closes
the lifeline or dies.
"""

from __future__ import annotations

import ctypes
import json
import os
import select
import signal
import struct
import sys
import time

REQUEST, LIFELINE, OUTPUT, EXIT = "request.json", "lifeline", "output", "exit.json"
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
PR_SET_CHILD_SUBREAPER = 36
# Helpers such as multiprocessing's resource tracker outlive their parent by a moment.
LINGER_S = 1.0
GRACE_S = 10.0


def adopt_orphans() -> None:
    """Descendants that detach themselves stay descendants, so they can be found and stopped."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/stat", "rb") as stat:
                parent = int(stat.read().rpartition(b")")[2].split()[1])
        except OSError:
            continue
        children.setdefault(parent, []).append(int(pid))
    found = [os.getpid()]
    for parent in found:
        found += children.get(parent, [])
    return found[1:]


def signal_descendants(number: int) -> int:
    signalled = 0
    for pid in descendants():
        try:
            os.kill(pid, number)
        except OSError:
            continue
        signalled += 1
    return signalled


class Tree:
    """The workload and all that it starts."""

    def __init__(self, lifeline: int) -> None:
        self.lifeline = lifeline
        self.libc = ctypes.CDLL("libc.so.6")
        self.wakeup, on_signal = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(on_signal, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in STOP_SIGNALS:
            signal.signal(number, self.note_stop)
        self.stop_wanted = False
        self.pid = 0
        self.started = 0.0
        self.exit: dict[str, float] = {}

    def note_stop(self, *_: object) -> None:
        self.stop_wanted = True

    def start(self, command: list[str], env: dict[str, str], output: str) -> None:
        self.started = time.monotonic()
        self.pid = os.fork()
        if self.pid:
            return
        try:
            log = os.open(output, os.O_WRONLY | os.O_APPEND)
            os.dup2(log, 1)
            os.dup2(log, 2)
            for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(ignored_by_python, signal.SIG_DFL)
            os.execvpe(command[0], command, env)
        except OSError as error:
            hint = "Is it built for this machine, or a script with a valid #! line?"
            os.write(2, os.fsencode(f"Could not start {command[0]}: {error.strerror}. {hint}\n"))
        finally:
            os._exit(127)

    def reap(self) -> bool:
        """Whether any process is left."""
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self.pid:
                killed = os.WIFSIGNALED(status)
                self.exit = {
                    "wall_time_s": time.monotonic() - self.started,
                    "code": 128 + os.WTERMSIG(status) if killed else os.WEXITSTATUS(status),
                    "started": self.started,
                    "peak_rss_bytes": usage.ru_maxrss * 1024,
                }

    def check_lifeline(self) -> None:
        try:
            os.read(self.lifeline, 1)
        except BlockingIOError:
            return
        self.stop_wanted = True

    def wait_for_workload(self) -> None:
        while True:
            self.check_lifeline()
            self.reap()
            if self.exit or self.stop_wanted:
                return
            self.sleep([self.wakeup, self.lifeline], -1)

    def wait_for_all(self, seconds: float) -> bool:
        """Whether they all ended in time."""
        deadline = time.monotonic() + seconds
        while self.reap():
            left = deadline - time.monotonic()
            if left <= 0:
                return False
            self.sleep([self.wakeup], int(left * 1000) + 1)
        return True

    def sleep(self, until_readable: list[int], milliseconds: int) -> None:
        # Straight to libc, or nsys would list this wait as the workload's longest OS call.
        polled = b"".join(struct.pack("ihh", one, select.POLLIN, 0) for one in until_readable)
        self.libc.poll(ctypes.create_string_buffer(polled), len(until_readable), milliseconds)
        try:
            os.read(self.wakeup, 4096)
        except BlockingIOError:
            return

    def stop(self) -> int:
        """How many processes had to be told."""
        told = signal_descendants(signal.SIGTERM)
        patience = GRACE_S
        while not self.wait_for_all(patience) and signal_descendants(signal.SIGKILL):
            patience = 0.1
        return told


def main(scratch: str) -> int:
    with open(os.path.join(scratch, REQUEST)) as file:
        request = json.load(file)
    # What a profiler injected wins, but not the locale that Python set for itself.
    os.environ.pop("LC_CTYPE", None)
    env = {**request["env"], **os.environ}
    os.chdir(request["cwd"])
    adopt_orphans()
    tree = Tree(os.open(os.path.join(scratch, LIFELINE), os.O_RDONLY | os.O_NONBLOCK))
    tree.start(request["command"], env, os.path.join(scratch, OUTPUT))
    tree.wait_for_workload()
    stopped = tree.stop_wanted
    left = 0 if not stopped and tree.wait_for_all(LINGER_S) else tree.stop()
    # If the runner was killed, nobody else would remove the secrets.
    os.remove(os.path.join(scratch, REQUEST))
    with open(os.path.join(scratch, EXIT), "w") as file:
        json.dump({**tree.exit, "stopped": stopped, "processes_left": 0 if stopped else left}, file)
    return int(tree.exit["code"])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
