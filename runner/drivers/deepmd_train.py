"""Runs `dp train` with hooks where a batch is fetched and where the weights are updated."""

from __future__ import annotations

import importlib
import importlib.util
import os
import platform
import runpy
import sys
from typing import Any, Callable

from .events import Events
from .steps import StepClock

OnDevice = Callable[[str], None]


def hook_tensorflow(clock: StepClock, on_device: OnDevice, trainer_module: str) -> None:
    """`Session.run` returns when the GPU has finished, so there is nothing to synchronise."""
    trainer = importlib.import_module(trainer_module).DPTrainer
    from tensorflow.python.client.session import BaseSession

    get_feed_dict, run = trainer.get_feed_dict, BaseSession.run

    def timed_get_feed_dict(self: Any, batch: Any, is_training: bool) -> Any:
        if is_training:
            on_device(self.run_opt.my_device)
            clock.begin()
            clock.count_atoms(int((batch["type"] >= 0).sum()))
        return get_feed_dict(self, batch, is_training)

    def timed_run(*arguments: Any, **options: Any) -> Any:
        fetched = run(*arguments, **options)
        clock.end()
        return fetched

    trainer.get_feed_dict, BaseSession.run = timed_get_feed_dict, timed_run


def hook_pytorch(clock: StepClock, on_device: OnDevice) -> None:
    from deepmd.pt.train.training import Trainer
    from deepmd.pt.utils.env import DEVICE
    from torch import cuda
    from torch.optim.optimizer import register_optimizer_step_post_hook

    on_device(str(DEVICE))
    if DEVICE.type == "cuda":
        clock.synchronise = lambda: cuda.synchronize(DEVICE)
    get_data = Trainer.get_data

    def timed_get_data(self: Any, is_train: bool = True, *arguments: Any, **options: Any) -> Any:
        if is_train:
            clock.begin()
        batch = get_data(self, is_train, *arguments, **options)
        if is_train and batch[0]:
            clock.count_atoms(batch[0]["atype"].numel())
        return batch

    Trainer.get_data = timed_get_data
    register_optimizer_step_post_hook(lambda *_: clock.end())


def describe_environment(framework: str) -> dict[str, str]:
    deepmd = importlib.import_module("deepmd")
    build = getattr(importlib.import_module("deepmd.env"), "GLOBAL_CONFIG", {})
    return {
        "python.path": sys.executable,
        "python.version": platform.python_version(),
        "deepmd.path": os.path.dirname(deepmd.__file__ or ""),
        "deepmd.commit": build.get("git_hash", ""),
        **{
            f"{name}.version": str(getattr(sys.modules[name], "__version__", ""))
            for name in ("deepmd", framework, "numpy")
        },
    }


def main(settings: dict[str, Any], events: Events) -> None:
    def on_device(device: str) -> None:
        if settings["device"] == "cuda" and "cpu" in device.lower():
            sys.exit(f"Computing Device: {device}")

    clock = StepClock(settings, events)
    # Version 2 has one back end, and no option to choose it.
    is_version_3 = importlib.util.find_spec("deepmd.backend") is not None
    if settings["backend"] == "pt":
        hook_pytorch(clock, on_device)
    else:
        trainer = "deepmd.tf.train.trainer" if is_version_3 else "deepmd.train.trainer"
        hook_tensorflow(clock, on_device, trainer)
    framework = "torch" if settings["backend"] == "pt" else "tensorflow"
    events.write("environment", describe_environment(framework))
    backend = [f"--{settings['backend']}"] if is_version_3 else []
    sys.argv = ["dp", *backend, "train", *settings["arguments"]]
    try:
        runpy.run_module("deepmd", run_name="__main__")
    finally:
        clock.close()
