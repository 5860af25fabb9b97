//! What a kernel or an operator does, going by its name.

use serde::Serialize;

/// What a kernel or an operator does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum KernelKind {
    /// Dense, grouped or quantized.
    MatrixProduct,
    /// Also linear attention, and an indexer's scores.
    Attention,
    /// An exchange between ranks.
    Collective,
    /// Also memsets, concatenation and changes of type.
    Copy,
    /// Writing to the KV cache.
    KvCache,
    /// Sending tokens to their experts, and gathering the results.
    Routing,
    /// RMS norms and their like.
    Normalization,
    /// Changing to or from a narrow format.
    Quantization,
    /// A convolution.
    Convolution,
    /// Sums, scans, softmax, sorting and top-k.
    Reduction,
    /// Gathers, scatters and embeddings.
    Indexing,
    /// Also activations and rotary embeddings.
    Elementwise,
    /// Our own timestamps inside a CUDA graph.
    Mark,
    /// Its name does not say.
    Other,
}

use KernelKind::*;

/// The first that is part of a name decides, so the more telling come first. `_` matches any punctuation, and either end
/// of the name.
const CLUES: &[(KernelKind, &str)] = &[
    (Mark, "prefill_trace_mark"),
    (
        Collective,
        "nccl rccl gloo _c10d_ allreduce all_reduce allgather all_gather reducescatter reduce_scatter alltoall all_to_all \
         cross_device_reduce custom_ar deep_ep nvshmem quickreduce _shm_ record_param_comms",
    ),
    // PyTorch's compiler names a kernel after every operator near it, and says its own kind first.
    (Elementwise, "triton_poi_"),
    (KvCache, "and_cache store_kv store_cache set_kv kv_cache_update append_paged_kv set_mla_kv"),
    (
        Attention,
        "attention attn fmha flash_fwd flash_bwd sdpa _mla_ flashmla _mha_ mqa_logits batchprefill batchdecode singleprefill \
         _fwd_kernel_stage _fwd_grouped_kernel _extend_kernel gated_delta selective_scan chunk_scan",
    ),
    (
        Routing,
        "routing moe_align topk_softmax topkgating grouped_topk moe_sum expert_tokens fused_gate finalize_matmul",
    ),
    (Normalization, "rmsnorm rms_norm layernorm layer_norm batch_norm group_norm l2norm"),
    (Reduction, "triton_red_ triton_per_"),
    (Convolution, "conv1d conv2d conv3d convolution convolve _conv_ fprop dgrad wgrad"),
    (
        MatrixProduct,
        "gemm gemv matmul _mm_ _bmm_ addmm baddbmm _linear_ _cijk_ nvjet xmma cublas splitkreduce marlin machete \
         fused_moe fused_experts _fmoe_ wvsplitk einsum triton_tem_",
    ),
    (Quantization, "quant"),
    (Copy, "memcpy memset copy fillfunctor _fill_ _zero_ _cat_ _clone_ _contiguous_"),
    (
        Reduction,
        "reduce softmax _sum_ _mean_ argmax argmin _amax_ _max_ _min_ cumsum scan sort topk sampling",
    ),
    (Elementwise, "rotary _rope_"),
    (Indexing, "gather scatter embedding _index_ indexselect indices permute"),
    (
        Elementwise,
        "elementwise act_and_mul silu gelu relu swiglu sigmoid tanh _add_ _sub_ _mul_ _div_ _neg_ _pow_ _exp_ sqrt _sin_ \
         _cos_ _where_ _clamp_",
    ),
];

impl KernelKind {
    pub(super) fn of(name: &str) -> Self {
        let spelt =
            name.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' });
        // These name a library and a type, and say nothing of the work.
        let spelt = format!("_{}_", String::from_iter(spelt)).replace("fbgemm", "").replace("with_index", "");
        // It only changes a tensor's strides.
        if name == "aten::permute" {
            return Other;
        }
        let fits = |(_, clues): &&(Self, &str)| clues.split(' ').any(|clue| spelt.contains(clue));
        CLUES.iter().find(fits).map_or(Other, |&(kind, _)| kind)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_several_clues_gets_the_kind_of_its_work() {
        for (name, kind) in [
            ("nvjet_tst_128x256_64x4_2x1_v_bz_coopA_TNT", MatrixProduct),
            ("Cijk_Alik_Bljk_BBS_BH_Bias_HA_S_SAV_UserArgs_MT256x32x64", MatrixProduct),
            ("fused_moe_kernel", MatrixProduct),
            ("aten::mm", MatrixProduct),
            ("void cutlass::device_kernel<flash::FlashAttnFwdSm90<cutlass::gemm::Shape>>", Attention),
            ("void deep_gemm::sm90_fp8_mqa_logits<64>", Attention),
            ("void paged_attention_ll4mi_reduce_kernel<__hip_bfloat16>", Attention),
            ("ncclDevKernel_AllGather_RING_LL", Collective),
            ("void vllm::cross_device_reduce_1stage<__nv_bfloat16, 8>", Collective),
            ("void vllm::reshape_and_cache_flash_kernel<__hip_bfloat16>", KvCache),
            ("void flashinfer::norm::FusedAddRMSNormKernel<8u>", Normalization),
            ("_ZN5aiter24add_rmsnorm_quant_kernelIDF16b", Normalization),
            ("void at::native::elementwise_kernel<128, at::native::direct_copy_kernel_cuda()>", Copy),
            ("void at::native::vectorized_gather_kernel<16, long>", Indexing),
            ("void fbgemm_gpu::permute_2D_data_kernel<false>", Indexing),
            ("void vllm::rotary_embedding_kernel<c10::BFloat16>", Elementwise),
            ("triton_poi_fused_addmm_silu_3", Elementwise),
            ("triton_red_fused_mean_mm_pow_0", Reduction),
            ("prefill_trace_mark", Mark),
            ("aten::empty", Other),
        ] {
            assert_eq!(KernelKind::of(name), kind, "{name}");
        }
    }
}
