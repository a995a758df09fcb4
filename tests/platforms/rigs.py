"""A real sshd on loopback, and real Podman with images made from local files."""

import getpass
import os
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
import tarfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from support import closed_port, skip_without, wait_until

HOST = "board"
IMAGE, BARE_IMAGE = "localhost/runner-test", "localhost/runner-test-bare"
OFFERED = "localhost/runner-test-offered"
PROGRAMS = ("sh", "env", "cat", "true", "sleep", "id", "find", "chown", "rm", "uname", "dirname")
# nsys and the frameworks load these.
LIBRARIES = r"/lib(c|m|dl|rt|util|pthread|stdc\+\+|gcc_s|z|resolv|lzma|bz2)\.so"


class Host(NamedTuple):
    env: dict
    cache: Path


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def with_path(folder, env=os.environ):
    return {"PATH": f"{folder}:{env.get('PATH', os.environ['PATH'])}"}


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def sshd(folder, python, variables):
    """`ssh board` reaches it under the Host's `env`. `python` is the host's python3."""
    server = shutil.which("sshd", path="/usr/sbin") or skip_without("openssh-server")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    for key in ("host_key", "user_key"):
        subprocess.run(["ssh-keygen", "-qted25519", "-N", "", "-f", folder / key], check=True)
    home, port = folder / "a home's $place", closed_port()
    (home / "bin").mkdir(parents=True)
    (home / "bin" / "python3").symlink_to(python)
    (home / ".bashrc").write_text("printf 'Welcome, with no end of line'\n")
    variables = {**variables, "HOME": home, **with_path(home / "bin", variables)}
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host_key\nPidFile none\nUsePAM no\n"
        f"AuthorizedKeysFile {folder}/user_key.pub\nStrictModes no\nPasswordAuthentication no\n"
        "SetEnv " + " ".join(f'"{name}={value}"' for name, value in variables.items()) + "\n"
    )
    (folder / "known").write_text(f"{HOST} {(folder / 'host_key.pub').read_text()}")
    (folder / "config").write_text(
        f"Host {HOST}\n HostKeyAlias {HOST}\nHost closed\n Port {closed_port()}\n"
        f"Host *\n HostName 127.0.0.1\n Port {port}\n User {getpass.getuser()}\n BatchMode yes\n"
        f" IdentityFile {folder}/user_key\n IdentityAgent none\n"
        f" UserKnownHostsFile {folder}/known\n"
    )
    script(folder / "bin" / "ssh", f'exec {shutil.which("ssh")} -F {folder}/config "$@"')
    with subprocess.Popen([server, "-D", "-f", folder / "sshd_config"]) as process:
        try:
            wait_until(lambda: _listens(port), 20)
            yield Host(with_path(folder / "bin"), home / ".cache" / "runner" / "remote")
        finally:
            process.terminate()


@contextmanager
def podman(folder):
    """Yields the variables of an engine with a store of its own, and no way to a registry.

    To pull is to tag OFFERED, if there is one.
    """
    real = shutil.which("podman")
    if not (real and shutil.which("runc")):
        skip_without("podman and runc")
    (folder / "containers.conf").write_text(
        '[containers]\nnetns = "none"\nvolumes = []\n'
        'default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]\n'
        f'[network]\nnetwork_config_dir = "{folder}/networks"\n'
        '[engine]\nruntime = "runc"\ncgroup_manager = "cgroupfs"\nevents_logger = "none"\n'
    )
    # Podman limits the length of its run folder's name.
    state = Path(f"/tmp/runner-podman-{os.urandom(4).hex()}")
    own = f"{real} --root {folder}/store --runroot {state} --tmpdir {state}/tmp"
    engine = script(
        folder / "bin" / "podman",
        f"export CONTAINERS_CONF={folder}/containers.conf\n"
        f'[ "$1" = pull ] && set -- tag {OFFERED} "$3"\nexec {own} "$@"',
    )
    # In case the machine has Docker, which the runner would take first.
    (folder / "bin" / "docker").symlink_to(engine)
    try:
        for name, with_python in ((BARE_IMAGE, False), (IMAGE, True)):
            _pack_image(folder / "image.tar", with_python)
            settings = [
                "ENV PATH=/opt/bin:/usr/bin:/bin",
                "ENV OF_THE_IMAGE=kept",
                "ENV BOTH=image",
            ]
            changes = [f"--change={one}" for one in settings]
            subprocess.run(
                [engine, "import", "-q", *changes, folder / "image.tar", name], check=True
            )
        (folder / "image.tar").unlink()
        yield with_path(folder / "bin")
    finally:
        subprocess.run([engine, "rm", "--all", "--force"], capture_output=True)
        subprocess.run(["umount", folder / "store" / "overlay"], capture_output=True)
        for made in (state, folder / "store"):
            shutil.rmtree(made, ignore_errors=True)


def count_as_part_of_the_images(env, *folders):
    """Spares copying gigabytes into one."""
    settings = Path(env["PATH"].split(":")[0]).with_name("containers.conf")
    volumes = f"volumes = {[f'{one}:{one}:ro' for one in folders]}"
    settings.write_text(re.sub("volumes = .*", volumes, settings.read_text()))


def containers(env):
    listing = ["podman", "ps", "--all", "--quiet"]
    return subprocess.check_output(listing, env=os.environ | env, text=True).split()


def _pack_image(archive, with_python):
    programs = [shutil.which(name, path="/usr/bin:/bin") for name in PROGRAMS]
    python, library = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
    linked = [*programs, *([python, *library.glob("lib-dynload/*.so")] if with_python else [])]
    needs = subprocess.run(["ldd", *linked], capture_output=True, text=True).stdout
    files = {*programs, *re.findall(r"(/\S+) \(0x", needs)}
    libc = Path(next(one for one in files if "/libc.so" in one)).parent
    files |= {str(one) for one in libc.glob("lib*.so.*") if re.search(LIBRARIES, str(one))}
    left_out = re.compile(r"/(site-packages|test|idlelib|config-[^/]*)$|\.opt-\d\.pyc$")
    with tarfile.open(archive, "w", dereference=True) as tar:

        def add(name, kind, target="", mode=0o1777):
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.mode = kind, target, mode
            tar.addfile(member)

        for file in sorted(files):
            tar.add(file)
        add("tmp", tarfile.DIRTYPE)
        add("bin/sh", tarfile.SYMTYPE, programs[0])
        if with_python:
            tar.add(python)
            tar.add(library, filter=lambda one: None if left_out.search(one.name) else one)
            add("opt/bin/python3", tarfile.SYMTYPE, str(python))
