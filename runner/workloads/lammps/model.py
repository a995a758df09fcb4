"""The default potential: argon, trained and frozen once for each environment."""

import json
from pathlib import Path

from runner.cache import cache_root, content_key
from runner.errors import RunnerError
from runner.installs import Install
from runner.logs import tail
from runner.platforms.platform import Site
from runner.workloads.deepmd import argon, inputs

FILE = "model.pb"
STEPS, ATOMS = 1000, 32


def default_model(python: Path, site: Site) -> Install:
    network = argon.training_input(Path(), [8, 16, 32], [32, 32, 32])
    training = inputs.for_benchmark(network, STEPS, STEPS, None, None)
    key = content_key([str(python), training])
    folder = cache_root() / "models" / f"argon-{key}"

    def build() -> None:
        argon.write_data(folder, ATOMS, 1)
        (folder / "input.json").write_text(json.dumps(training))
        for arguments in (["train", "input.json", "--skip-neighbor-stat"], ["freeze", "-o", FILE]):
            done = site.run([python, "-m", "deepmd", *arguments], cwd=folder)
            if done.returncode:
                raise RunnerError(
                    f"Could not {arguments[0]} the default model:\n{tail(done.stderr)}",
                    "It needs DeePMD-kit with TensorFlow. Or give your own workload.input.",
                    "install_failed",
                )

    return Install("a DeePMD model of argon, trained here in under a minute,", folder, build)
