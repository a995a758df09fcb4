"""A simulated Orin: the corpus's board files at their real paths, in a mount namespace.

The runner is unchanged. Its nsys is the real x86 one behind JetPack's path and version; since that
sees no GPU, `export` gives the corpus's Orin report with our marks, unless the GPU is to be missed.
"""

import json
import os
import shutil
import sqlite3
import subprocess
import zipfile
from contextlib import closing
from pathlib import Path

from llm import stand_in
from platforms.rigs import script
from support import corpus, runner_command, skip_without

from runner.record import marks

BOARDS = {
    5: ("r35.4.1", "2023.2.4", "agx_orin_jp5_root_busy", "agx_orin_jp5_unlocked", "0.1.0", "3.8"),
    6: ("r36.4.3", "2024.5.4", "agx_orin_jp6_root", "agx_orin_jp72_locked", "0.20.0", "3.10"),
    7: ("r39.2.0", "2026.3.1", "agx_orin_jp72_root", "agx_orin_jp72_locked", None, "3.12"),
}
STEPS = 1
ENTER = """set -e
for top in etc opt; do mount -t overlay overlay -o "lowerdir=$0/$top:/$top" "/$top"; done
mount --bind "$0/firmware" /sys/firmware
mount --bind "$1" "$2"
shift 2; exec "$@"
"""


class Orin:
    def __init__(self, root, jetpack, real_nsys, env):
        if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
            skip_without("the right to make a mount namespace")
        release, version, stats, clocks, self.mlc, self.python = BOARDS[jetpack]
        self.root, samples = root, corpus("jetson")
        for source, target in {
            f"nv_tegra_release/{release}.txt": "etc/nv_tegra_release",
            "device_tree/agx_orin.model": "firmware/devicetree/base/model",
            "device_tree/agx_orin.compatible": "firmware/devicetree/base/compatible",
        }.items():
            (root / target).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(samples / source, root / target)
        device = {"name": "all", "containerEdits": {"env": ["GPU_PASSED_IN=1"]}}
        (root / "etc" / "cdi").mkdir()
        spec = {"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": [device]}
        (root / "etc" / "cdi" / "nvidia.json").write_text(json.dumps(spec))
        script(root / "bin" / "nvpmodel", f"cat {samples}/nvpmodel/orin_nx_jp6.txt")
        script(root / "bin" / "jetson_clocks", f"cat {samples}/jetson_clocks/{clocks}.txt")
        line = samples / "tegrastats" / f"{stats}.txt"
        script(root / "bin" / "tegrastats", f"while sleep 0.2; do cat {line}; done")
        (root / "sitecustomize.py").write_text(
            "import platform\nplatform.machine = lambda: 'aarch64'"
        )
        self._install_nsys(version, real_nsys)
        self.env = env | {
            "PATH": f"{root}/bin:{env['PATH']}",
            "PYTHONPATH": str(root),
            "RUNNER_CACHE_DIR": str(root / "cache"),
            "HF_HUB_CACHE": str(stand_in.hugging_face_cache(root / "hub")),
            "HF_HUB_OFFLINE": "1",
            "UV_PYTHON_DOWNLOADS": "never",
        }

    def _install_nsys(self, version, real_nsys):
        there = Path("/opt/nvidia/nsight-systems") / version
        self.nsight = self.root / there.relative_to("/")
        self.bound = [real_nsys.parent, there / "real"]
        (self.nsight / "real").mkdir(parents=True)
        importer = next(real_nsys.parent.glob("nsight-compute*/host/linux-*/QdstrmImporter"))
        script(
            self.nsight / "host-linux-armv8" / "QdstrmImporter",
            f'exec {there}/real/{importer.relative_to(real_nsys.parent)} "$@"',
        )
        self.export = self.nsight / "export.sqlite"
        report = shutil.copy(corpus("nsys/orin_trt_llm_graphs.nsys-rep"), self.root)
        exporting = [real_nsys, "export", "--type=sqlite", "-o", self.export, report]
        subprocess.run(exporting, check=True, capture_output=True)
        _add_marks(self.export)
        script(
            self.nsight / "target-linux-tegra-armv8" / "nsys",
            f'[ "$1" = --version ] && echo "NVIDIA Nsight Systems version {version}.34" && exit\n'
            f'[ "$1" = export -a -f {there}/export.sqlite ] && '
            f'exec cp {there}/export.sqlite "${{3#--output=}}"\n'
            f'exec {there}/real/{real_nsys.name} "$@"',
        )

    def has_python(self, python):
        (self.root / "bin" / f"python{self.python}").symlink_to(python)

    def wheels(self):
        return stand_in_wheels(self.root, self.mlc)

    def run(self, *arguments, cwd):
        entering = ["unshare", "--mount", "sh", "-c", ENTER, self.root, *self.bound]
        done = subprocess.run(
            [*entering, *runner_command(*arguments)],
            cwd=cwd,
            env=os.environ | self.env,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done


def stand_in_wheels(root, generation):
    """The MLC stand-in, under the pinned names."""
    site, folder = root / "site", root / "wheels"
    stand_in.write_packages(site, generation, cuda=True)
    folder.mkdir()
    for name, version in (stand_in.GENERATIONS[generation] | {"pydantic": "2.9"}).items():
        info = f"{name}-{version}.dist-info"
        with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            for file in (site / name).rglob("*"):
                wheel.write(file, file.relative_to(site))
            about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            wheel.writestr(f"{info}/METADATA", about)
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            wheel.writestr(f"{info}/RECORD", "")
    return folder


def _add_marks(export):
    """The report's decoding, cut into requests."""
    with closing(sqlite3.connect(export)) as database, database:
        first, last = database.execute(
            "SELECT min(start), max(end) FROM CUPTI_ACTIVITY_KIND_GRAPH_TRACE"
        ).fetchone()
        (thread,) = database.execute("SELECT globalTid FROM CUPTI_ACTIVITY_KIND_RUNTIME").fetchone()
        length = (last - first) // STEPS
        ranges = [(marks.WINDOW, first, last)]
        for start in range(first, first + STEPS * length, length):
            middle, end = start + length // 5, start + length
            ranges += [(marks.STEP, start, end), (marks.PREFILL, start, middle)]
            ranges += [(marks.DECODE, middle, end)]
        database.executemany(
            "INSERT INTO NVTX_EVENTS (text, start, end, eventType, globalTid) "
            f"VALUES (?, ?, ?, 60, {thread})",
            ranges,
        )
