"""What counts as FLOPs in one launch, on counts as an A100 gives them."""

import pytest

from runner.analysis.ncu import names
from runner.analysis.ncu.capture import Launch
from runner.analysis.ncu.work import measure

OPERATIONS = [op for weights in names.FLOPS_PER_INSTRUCTION.values() for op in weights]
NO_TENSOR_OPS = {f"{names.TENSOR_OPS}{path}.sum": 0 for path in ("fp16", "fp64", "int8")}


def work_of(kernel, more=None, counted=OPERATIONS, **executed):
    values = {f"{names.instructions(op)}.sum": executed.get(op, 0) for op in counted}
    return measure(Launch(kernel, values | (more or {}), capability=(8, 0)), None)[0]


@pytest.mark.parametrize(
    ("kernel", "executed", "flops"),
    [
        ("void add<float>(int, T1)", {"fadd": 100, "hfma": 50}, 100),
        ("gather(const long *, double *)", {"hfma": 50}, 0),
        ("axpy(__half2 *, __half2 *)", {"hfma": 50}, 200),
        ("void scale<c10::BFloat16>(T1 *)", {"hfma": 50}, 200),
        ("fused_matmul_kernel", {"hfma": 50}, 200),
        ("gemv(const void *, float *)", {"hfma": 50, "hmul": 1}, 202),
    ],
)
def test_constant_loads_are_not_flops_and_fp16_arithmetic_is(kernel, executed, flops):
    assert work_of(kernel, **executed)["flops"] == flops


def test_fp32_counters_alone_give_no_total_for_an_fp16_kernel():
    fp32 = names.FLOPS_PER_INSTRUCTION["fp32"]
    assert work_of("gemm(float *)", counted=fp32, fadd=8)["flops"] == 8
    assert "flops" not in work_of("gemm(__half *)", counted=fp32, fadd=8)


@pytest.mark.parametrize(("in_pipe", "has_total"), [(1003, True), (50_000, False)])
def test_replays_that_differ_a_little_do_not_cost_the_total(in_pipe, has_total):
    pipe = {names.TENSOR_INSTRUCTIONS: in_pipe, names.TENSOR_HFMA2: 1000}
    assert ("flops" in work_of("scan(float *)", NO_TENSOR_OPS | pipe, fadd=8)) == has_total
