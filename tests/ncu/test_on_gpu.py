from pathlib import Path

import pytest
from support import ROOT, run_runner

from runner.platforms.environments import pinned_environment
from runner.platforms.machine import detect
from runner.platforms.platform import Platform
from runner.record.folder import RunFolder

pytestmark = pytest.mark.gpu

N = 2048
# One product on the main thread, two on autograd's own, and one on a thread of the program's.
PRODUCTS = 4
PROGRAM = f"""
import sys, threading, torch
from runner.drivers.nvtx import Nvtx
from runner.record import marks

torch.backends.cuda.matmul.allow_tf32 = False
kind = dict(device="cuda", dtype=getattr(torch, sys.argv[1]))
a, b = (torch.randn({N}, {N}, requires_grad=True, **kind) for _ in range(2))
gradient = torch.randn({N}, {N}, **kind)

def step():
    torch.autograd.grad(a @ b, (a, b), gradient)
    thread = threading.Thread(target=lambda: gradient @ gradient)
    thread.start()
    thread.join()
    torch.cuda.synchronize()

nvtx = Nvtx()
step()
ranges = [nvtx.start(marks.WINDOW), nvtx.start(marks.STEP)]
step()
for started in reversed(ranges):
    nvtx.end(started)
step()
"""


@pytest.fixture(scope="module")
def python():
    environment = pinned_environment("deepmd3_pt", Platform(name="auto").site("cuda"))
    environment.install.ensure(print)
    return environment.python


def profiled(python, tmp_path, dtype, *overrides):
    done = run_runner(
        *("workload._target_=marked.Steps", "tracking.enabled=false", "hydra.run.dir=run"),
        *(*overrides, "--", python, "-c", PROGRAM, dtype),
        cwd=tmp_path,
        env={"PYTHONPATH": f"{Path(__file__).with_name('stand_in')}:{ROOT}"},
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return RunFolder(tmp_path / "run")


def uses_tensor_cores(dtype):
    return dtype == "float16" and "GTX" not in detect().gpus[0].name


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_ncu_counts_the_products_of_every_thread(python, tmp_path, dtype):
    metrics = profiled(python, tmp_path, dtype, "profiler=ncu").read_result().metrics
    # cuBLAS pads to its tiles, which on Hopper need not divide N. A lost product is a quarter.
    assert 0.999 < metrics["flops/per_step"] / (PRODUCTS * 2 * N**3) < 1.2
    assert metrics["flops/fp64"] == 0
    assert metrics["tensor_core/time_share"] == pytest.approx(uses_tensor_cores(dtype), abs=0.1)
    assert 0.1 < metrics["flops/peak_share"] <= 1


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_nsys_sees_the_products_of_every_thread(python, tmp_path, dtype):
    folder = profiled(python, tmp_path, dtype, "profiler=nsys")
    kernels = folder.read_tables()["kernels"]
    assert sum(row["launches"] for row in kernels if row["share"] > 0.1) == PRODUCTS
    share = folder.read_result().metrics["tensor_core/time_share"]
    assert share == pytest.approx(uses_tensor_cores(dtype), abs=0.1)


def test_the_hottest_kernels_get_the_full_set(python, tmp_path):
    folder = profiled(python, tmp_path, "float32", "profiler=ncu", "profiler.kernels=hot")
    assert "hot_kernels_missed" not in [one.code for one in folder.read_result().findings]
    assert folder.read_tables()["kernels"][0]["bound"] == "compute"
