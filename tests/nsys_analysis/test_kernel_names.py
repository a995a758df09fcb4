import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import corpus

from runner.analysis.kernel_names import LONGEST_SHORT_NAME, kind, short_name, uses_tensor_cores

ELEMENTWISE = (
    "void at::native::vectorized_elementwise_kernel<(int)4, at::native::CUDAFunctor_add<float>, "
    "std::array<char *, (unsigned long)3>>(int, T2, T3)"
)
CUTLASS = "cutlass_80_tensorop_d884gemm_64x32_16x4_nn_align1"
LIBRARIES = ("ampere_", "volta_", "cudnn", "cutlass", "flash_", "fmha_", "at::native", "splitK")


def test_verdicts_against_hardware_counters():
    with corpus("ncu/tensor_core_names.csv").open() as file:
        truth = {row["kernel_name"]: row["uses_tensor_cores"] for row in csv.DictReader(file)}
    for name, uses in truth.items():
        right = "yes" if uses == "1" else "no"
        from_library = any(library in name for library in LIBRARIES)
        assert uses_tensor_cores(name) in ([right] if from_library else [right, "unknown"]), name


def test_mlcs_matrix_products_and_attention_are_unknown():
    names = corpus("mlc/cuda_kernel_names_sm87_q4f16_1.txt").read_text().split()
    assert {uses_tensor_cores(one) for one in names if kind(one) in ("GEMM", "attention")} == {
        "unknown"
    }
    assert {kind(one) for one in names if "matmul" in one} == {"GEMM"}


@pytest.mark.parametrize(
    ("name", "of_kind", "verdict"),
    [
        (ELEMENTWISE, "element-wise", "no"),
        (f"void cutlass::Kernel2<{CUTLASS}>(T1::Params)", "GEMM", "yes"),
        ("nvjet_tst_128x256_64x4_2x1_v_bz_coopA_TNT", "GEMM", "yes"),
        ("sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_tilesize64x64x8_stage3_ffma_aligna4", "GEMM", "no"),
        ("sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_warpgroupsize2x1x1_kernel", "GEMM", "yes"),
        ("sm80_xmma_fprop_implicit_gemm_tf32f32_g1_tensor16x8x8_kernel", "convolution", "yes"),
        ("ampere_scudnn_128x32_relu_small_nn_v1", "convolution", "no"),
        ("fmha_cutlassF_f16_aligned_64x64_rf_sm80(Params)", "attention", "yes"),
        ("fmha_cutlassF_f32_aligned_64x64_rf_sm70(Params)", "attention", "unknown"),
        ("flash_fwd_kernel(float *, float *)", "attention", "unknown"),
        ("triton_tem_fused_mm_0", "GEMM", "unknown"),
        ("triton_red_fused_add_mean_0", "reduction", "no"),
        ("ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm *)", "communication", "no"),
        ("void force_deriv_wrt_center_atom<double, (int)256>(T1 *, int)", "DeePMD", "no"),
        ("init_wmma_gemm_inputs(__half *)", "GEMM", "unknown"),
        ("multiply_kernel(__half *, __half *, float *)", "element-wise", "unknown"),
        ("void tile<thrust::complex<float>>(T1 *)", "other", "unknown"),
        ("trt_turing_h1688cudnn_128x128_ldg8_relu_exp_small_nhwc_tn_v1", "convolution", "yes"),
        ("_5x_cudnn_ampere_scudnn_128x128_relu_interior_nn_v1", "convolution", "no"),
        ("ampere_dgemm_128x64_nn", "GEMM", "no"),
        ("sm70_xmma_gemm_f16f16_f16f32_f32_nn_n_tensor8x8x4_split_k_kernel", "GEMM", "no"),
        (
            "void xmma::bn_stats::bn_stats_kernel<xmma::Ampere_hmma_fp32_traits>()",
            "reduction",
            "no",
        ),
        ("void fmha_bwd_dot_do_o_kernel<FMHA_kernel_traits<(int)256>>(T1)", "attention", "no"),
        ("void flashinfer::BatchDecodeWithPagedKVCacheKernelMlaCuteSM80()", "attention", "unknown"),
        ("_ZN7cutlass13device_kernelIN5flash16FlashAttnFwdSm90INS1_2", "attention", "yes"),
        ("triton_poi_fused_convolution_relu_0", "element-wise", "no"),
        ("triton_red_fused_all_reduce_mean_0", "reduction", "no"),
        ("gemma_rms_norm_kernel", "reduction", "unknown"),
        ("void at::native::upsample_linear1d_out_frame<float>(int)", "element-wise", "no"),
        ("kernel", "other", "unknown"),
    ],
)
def test_naming_schemes(name, of_kind, verdict):
    assert (kind(name), uses_tensor_cores(name)) == (of_kind, verdict)


@pytest.mark.parametrize(
    ("name", "short"),
    [
        (ELEMENTWISE, "vectorized_elementwise_kernel<CUDAFunctor_add>"),
        (f"void cutlass::Kernel2<{CUTLASS}>(T1::Params)", CUTLASS),
        ("void a::(anonymous namespace)::pool<float, (int)2>(T1 *)", "pool"),
        (
            "std::enable_if<!T7, void>::type internal::gemvx::kernel<int>(T9)",
            "internal::gemvx::kernel",
        ),
        ("__myl_Mul_0x10309e6427cdc14b292737891ae4c46f_vec", "__myl_Mul_vec"),
        ("<script>", "<script>"),
    ],
)
def test_short_names(name, short):
    assert short_name(name) == short


@given(st.text("<>():_ akKernl0", min_size=1) | st.text(min_size=1))
def test_any_name_has_a_short_one(name):
    assert 0 < len(short_name(name)) <= LONGEST_SHORT_NAME
    assert uses_tensor_cores(name) in ("yes", "no", "unknown")
