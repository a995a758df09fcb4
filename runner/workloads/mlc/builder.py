"""Converts and compiles a model once, into the cache."""

import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner import progress
from runner.cache import build_once, cache_root, content_key, is_built
from runner.errors import RunnerError
from runner.logs import tail
from runner.record.folder import write_json
from runner.workloads.llm.hub import read_config
from runner.workloads.mlc.toolchain import Toolchain

CHAT_CONFIG = "mlc-chat-config.json"
WEIGHT_INDEXES = ("tensor-cache.json", "ndarray-cache.json")
# Most sweeps over lengths fit, and so share one library.
SHORTEST_CONTEXT = 4096


@dataclass(frozen=True)
class Builder:
    toolchain: Toolchain
    # For the names of the cache's folders.
    label: str
    opt: str
    prefill_chunk_size: int
    concurrency: int
    longest_request: int

    def convert(self, source: Path, quantization: str, template: str) -> Path:
        """From Hugging Face's format to MLC's."""
        package = self.toolchain.installed.package

        def build(folder: Path) -> None:
            # MLC writes an index beside the weights that it reads.
            links = _link_files(source, folder / "source")
            common = [str(links), "--quantization", quantization, "--output", str(folder)]
            for command in (
                ["gen_config", *common, "--conv-template", template],
                ["convert_weight", *common, "--device", self.toolchain.site.device],
            ):
                self._run(f"{package} {command[0]}", ["-m", package, *command], folder, "*.json")
            shutil.rmtree(links)

        key = [_state_of(source), quantization, template]
        return self._cached(f"Converting {self.label} to {quantization}", key, build)

    def compile(self, model: Path) -> Path:
        package = self.toolchain.installed.package
        config = read_config(model / CHAT_CONFIG)
        # As published, many models would reserve more memory than an Orin has.
        sizes = {"prefill_chunk_size": self.prefill_chunk_size}
        if (context := config.get("context_window_size", -1)) > 0:
            sizes["context_window_size"] = context = self._context(context)
            sizes["prefill_chunk_size"] = min(self.prefill_chunk_size, context)
        if "max_batch_size" in config.get("model_config", {}):
            sizes["max_batch_size"] = _power_of_two(self.concurrency)
        overrides = ";".join(f"{name}={size}" for name, size in sizes.items())
        options = ["--device", self.toolchain.site.device, "--opt", self.opt]
        options += ["--overrides", overrides]

        def build(folder: Path) -> None:
            library = folder / "model.so"
            arguments = ["-m", package, "compile", str(model), *options, "--output", str(library)]
            self._run(f"{package} compile", arguments, folder, "model.so")

        key = [config, options, self._chip()]
        return self._cached(f"Compiling {self.label}", key, build) / "model.so"

    def convert_and_compile(
        self, source: Path, quantization: str, template: str
    ) -> tuple[Path, Path]:
        """MLC 0.1.0 does both in one command."""
        on_gpu = self.toolchain.site.on_gpu
        context = read_config(source / "config.json").get("max_position_embeddings")
        options = ["--quantization", quantization]
        options += ["--max-seq-len", str(self._context(context or SHORTEST_CONTEXT))]
        options += ["--target", "cuda" if on_gpu else "llvm"]
        options += ["--use-cuda-graph"] if on_gpu and self.opt == "O3" else []
        options += ["--use-safetensors"] if any(source.glob("*.safetensors")) else []

        def build(folder: Path) -> None:
            places = ["--model", str(source), "--artifact-path", str(folder)]
            self._run("mlc_llm.build", ["-m", "mlc_llm.build", *places, *options], folder, "*/*.so")
            # It guesses a template from the folder's name, and has no option for one.
            for config in folder.glob(f"*/params/{CHAT_CONFIG}"):
                write_json(config, read_config(config) | {"conv_template": template})

        key = [_state_of(source), options, template, self._chip()]
        folder = self._cached(f"Converting and compiling {self.label}", key, build)
        library = next(folder.glob("*/*.so"))
        return library.parent / "params", library

    def with_weight_index(self, model: Path) -> Path:
        """TVM renamed the index, and opens only its own name for it."""
        wanted = self.toolchain.installed.weight_index
        present = [model / name for name in WEIGHT_INDEXES if (model / name).exists()]
        if model / wanted in present or not present:
            return model

        def build(folder: Path) -> None:
            (_link_files(model, folder) / wanted).symlink_to(present[0])

        return self._cached(f"Linking the weights of {self.label}", [_state_of(model)], build)

    def _context(self, models_own: int) -> int:
        return min(models_own, max(SHORTEST_CONTEXT, _power_of_two(self.longest_request)))

    def _chip(self) -> list[Any]:
        site = self.toolchain.site
        if site.on_gpu:
            return [site.machine.architecture, site.machine.gpus[0].capability]
        return [site.machine.architecture, site.machine.provenance().get("cpu")]

    def _cached(self, activity: str, key: list[Any], build: Callable[[Path], None]) -> Path:
        content = content_key([key, self.toolchain.installed.fingerprint])
        name = re.sub(r"[^\w.-]+", "-", self.label)[-60:]
        folder = cache_root() / "mlc" / f"{name}-{content}"
        if not is_built(folder):
            progress.say(f"{activity}, once, into {folder}")
            build_once(folder, lambda: build(folder))
        return folder

    def _run(self, name: str, arguments: list[str], folder: Path, product: str) -> None:
        done = self.toolchain.run(arguments, cwd=folder)
        if done.returncode == 0 and any(folder.glob(product)):
            return
        said = tail(done.stderr or done.stdout)
        fix = "Check that this MLC supports the model, workload.quantization and .conv_template."
        if done.returncode in (-9, 128 + 9):  # the second is from a container
            fix = "It was killed, most likely for lack of memory: add swap, or use a smaller model."
        elif "nvcc" in said:
            fix = "Install the CUDA toolkit and put nvcc on PATH, or set workload.model_lib."
        raise RunnerError(f"{name} failed:\n{said}", fix, "mlc_build_failed")


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def _link_files(source: Path, target: Path) -> Path:
    target.mkdir(exist_ok=True)
    for file in source.iterdir():
        if not file.name.startswith("."):
            (target / file.name).symlink_to(file)
    return target


def _state_of(folder: Path) -> list[Any]:
    """Changes when a file does, without reading gigabytes."""
    files = [(file.name, file.stat()) for file in sorted(folder.iterdir()) if file.is_file()]
    return [str(folder), [(name, stat.st_size, stat.st_mtime_ns) for name, stat in files]]
