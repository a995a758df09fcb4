"""One ssh connection: it puts the runner's copy on the host, then talks to its agent."""

import shlex
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from runner import progress
from runner.errors import RunnerError, UsageError
from runner.logs import tail
from runner.platforms.remote.copy import Copy, Target
from runner.platforms.remote.wire import BLOCK_BYTES, MARK, Message, Wire

# No terminal, which would alter the bytes; and a silent link counts as lost after a minute.
SSH = ["ssh", "-T", "-oRemoteCommand=none", "-oServerAliveInterval=15", "-oServerAliveCountMax=4"]
SAY = f"echo {MARK.decode()}"
# Scripts go to `sh` on its input, so the user's login shell never parses one.
LOOK = f"""\
home="${{RUNNER_CACHE_DIR:-${{XDG_CACHE_HOME:-$HOME/.cache}}/runner}}/remote"
python=python3
version=$(python3 -ISc 'import sys, ctypes, sqlite3, ssl; m = sys.version_info[1]
print("3.%d" % m if 10 <= m <= 13 else "")' 2>/dev/null)
runtime="$home/$runtime-$(uname -m)-$version"
code="$home/$code"
[ -n "$version" ] || python="$runtime/python/bin/python3"
{SAY} "$(uname -s),$(uname -m),$(getconf GNU_LIBC_VERSION),$version,\
$([ -d "$runtime" ] && echo runtime),$([ -d "$code" ] && echo code)"
"""
# A folder gets its name only once it is whole; if another run's copy came first, that one stays.
UNPACK = """\
{{ mkdir -p "$home" && chmod 700 "$home" && draft=$(mktemp -d "$home/draft.XXXXXX") || exit
{say} ready
head -c {size} | tar -xzmo -C "$draft" || {{ rm -rf "$draft"; exit 1; }}
mv -T "$draft" "${part}" 2>/dev/null || rm -rf "$draft"
{say} unpacked; }}
"""
AGENT = (
    "import sys; sys.path[:0] = sys.argv[1:3]; "
    "from runner.platforms.remote.agent import main; main(sys.argv[3])"
)
START = f'exec "$python" -ISc {shlex.quote(AGENT)} "$code" "$runtime/site" "$home"\n'


class ConnectionLost(RunnerError):
    pass


class Link:
    def __init__(self, host: str, copy: Copy) -> None:
        self.host = host
        self.copy = copy
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115  until `close`
        try:
            self._ssh = subprocess.Popen(
                [*SSH, "--", host, "sh"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                # It keeps the terminal for its questions, but must outlive Ctrl-C to pass it on.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN),
            )
        except FileNotFoundError:
            raise RunnerError("platform.host needs ssh.", "Install OpenSSH's client.") from None
        assert self._ssh.stdin and self._ssh.stdout
        self.wire = Wire(self._ssh.stdout, self._ssh.stdin)
        with self.explained("Could not reach"):
            self.wire.write(f"runtime={copy.runtime_name} code={copy.code_name}\n{LOOK}".encode())
            *about, runtime, code = self.wire.line().decode().strip().split(",")
        self.target = Target(*about)
        self.has_runtime, self.has_code = bool(runtime), bool(code)
        self.home = ""

    def start_agent(self, may_download: bool = True) -> None:
        with self.explained("Could not start the runner on"):
            if not self.has_runtime:
                if not may_download:
                    cause = f"install=false, but {self.host} has no copy of the runner yet."
                    raise RunnerError(cause, "Run once without it.", "install_forbidden")
                progress.say(f"Copying the runner to the cache on {self.host}, once")
                self._put("runtime", lambda file: self.copy.pack_runtime(file, self.target))
            if not self.has_code:
                self._put("code", self.copy.pack_code)
            self.wire.write(START.encode())
            self.home = self.wire.receive()["home"]

    def _put(self, part: str, pack: Callable[[IO[bytes]], None]) -> None:
        with tempfile.TemporaryFile() as archive:
            pack(archive)
            self.wire.write(UNPACK.format(say=SAY, size=archive.tell(), part=part).encode())
            self.wire.line()
            archive.seek(0)
            while block := archive.read(BLOCK_BYTES):
                self.wire.write(block)
            self.wire.line()

    def ask(self, request: str, **arguments: Any) -> Message:
        with self.explained():
            self.wire.send(request=request, **arguments)
        return self.answer()

    def answer(self) -> Message:
        """Shows the host's progress until it comes."""
        with self.explained():
            while "say" in (message := self.wire.receive()):
                progress.say(message["say"])
        if error := message.get("error"):
            kind = UsageError if message["is_usage"] else RunnerError
            raise kind(f"On {self.host}: {error[0]}", *error[1:])
        return message

    @contextmanager
    def explained(self, what: str = "Lost the connection to") -> Iterator[None]:
        try:
            yield
        except (EOFError, BrokenPipeError):
            with suppress(subprocess.TimeoutExpired):
                self._ssh.wait(2)
            self._errors.seek(0)
            said = tail(self._errors.read().decode(errors="replace"), 6)
            self.close()
            raise ConnectionLost(
                f"{what} {self.host}. {said}".strip(),
                f"Check that `ssh {shlex.quote(self.host)} true` works, and its disk has room.",
                "host_unreachable",
            ) from None
        except KeyboardInterrupt:
            if not self.home:
                self.close()
            raise

    def close(self) -> None:
        with suppress(OSError):
            self.wire.outgoing.close()
        self._ssh.terminate()
        self._ssh.wait()
        self.wire.incoming.close()
        self._errors.close()
