//! What a kernel is called and what it is for, the same in `run`'s summary, the report and the window.

mod catalog;
mod demangle;
mod short;

pub use catalog::{Class, Meaning};
pub use demangle::demangled;

use tegralens_protocol::{Operation, Work};

/// The name of some GPU work, and what is known of it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Label {
    /// The demangled name. Copies and memsets have the names that nvprof gives them.
    pub full: String,
    /// A name that is just long enough to tell the kernel from others.
    pub short: String,
    /// What the catalog says. It is `None` for a kernel that the catalog does not know, which is usually the program's
    /// own.
    pub meaning: Option<Meaning>,
}

impl Label {
    /// Labels a kernel by the name that CUPTI gives it.
    pub fn of_kernel(mangled: &str) -> Self {
        let full = demangled(mangled);
        let parts = short::Parts::of(&full);
        let meaning = catalog::look_up(&parts, &full);
        Self { short: parts.short(meaning.map(|meaning| meaning.owner)), meaning, full }
    }

    /// Labels something whose name needs no demangling.
    pub fn plain(name: &str) -> Self {
        Self { full: name.to_owned(), short: name.to_owned(), meaning: None }
    }

    /// Labels any operation, given the names of its segment.
    pub fn of(operation: &Operation, names: &[String]) -> Self {
        const DIRECTIONS: [&str; 10] =
            [" HtoD", " DtoH", " HtoA", " AtoH", " AtoA", " AtoD", " DtoA", " DtoD", " HtoH", " PtoP"];

        let text = |name: tegralens_protocol::NameId| names.get(name.0 as usize).map_or("", String::as_str);
        let api = if operation.queue.opencl_device().is_some() { "OpenCL" } else { "CUDA" };
        match operation.work {
            Work::Kernel { name, .. } => Self::of_kernel(text(name)),
            Work::Call { name, .. } | Work::Range { name, .. } => Self::plain(text(name)),
            Work::Copy { direction, .. } => {
                let direction = DIRECTIONS.get(usize::from(direction).wrapping_sub(1)).unwrap_or(&"");
                Self::plain(&format!("[{api} memcpy{direction}]"))
            }
            Work::Memset { .. } => Self::plain(&format!("[{api} memset]")),
            Work::Graph => Self::plain(&format!("[CUDA graph {}]", operation.graph)),
        }
    }

    /// The kernel's class. A kernel that the catalog does not know counts as work.
    pub fn class(&self) -> Class {
        self.meaning.map_or(Class::Work, |meaning| meaning.class)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Name, short name, owner and class.
    const CASES: &str = "\
        void demo::scale<float>(float*, int) | scale | - | work
        (anonymous namespace)::mine(int) | mine | - | work
        main::{lambda(int)#1}::operator()(int) const | operator() | - | work
        myDelayKernel | myDelayKernel | - | work
        redzone_checker | redzone_checker | XLA | tuning
        stream_executor::gpu::RedzoneAllocatorKernelImpl(unsigned char*, unsigned char) | RedzoneAllocatorKernelImpl | XLA | tuning
        stream_executor::gpu::(anonymous namespace)::DelayKernel(State*, State) | DelayKernel | XLA | tuning
        void stream_executor::gpu::xla_fp_comparison<float>(float*, float*) | xla_fp_comparison | XLA | tuning
        void mul_mat_vec_q<(ggml_type)12, 1, false>(void const*, float*) | mul_mat_vec_q<Q4_K, 1, false> | ggml | work
        void k_bin_bcast<&(op_add(float, float)), float, __half, float>(float const*) | k_bin_bcast<add, float, half, float> | ggml | work
        void unary_op_kernel<&op_relu, float>(float const*) | unary_op_kernel<relu, float> | ggml | work
        void cuSliceLayer::naiveSlice<float, (cuSliceLayer::Mode)2, 4>(int) | naiveSlice<float, 2, 4> | TensorRT | glue
        at::cuda::(anonymous namespace)::spin_kernel(long) | spin_kernel | PyTorch | idle
        ncclDevKernel_AllReduce_Sum_f16_RING_LL(ncclDevComm*) | ncclDevKernel_AllReduce_Sum_f16_RING_LL | NCCL | communication
        void cudnn::engines_precompiled::nchwToNhwcKernel<__half, false>(Params<float>) | nchwToNhwcKernel | cuDNN | glue
        void at::native::vectorized_elementwise_kernel<4, at::native::FillFunctor<float>, std::array<char*, 1ul> >(int) | elementwise FillFunctor | PyTorch | glue
        void at::native::vectorized_elementwise_kernel<8, at::native::CUDAFunctor_add<c10::Half>, std::array<char*, 3ul> >(int) | elementwise add | PyTorch | work
        void at::native::elementwise_kernel<128, 4, at::native::gpu_kernel_impl_nocast<at::native::direct_copy_kernel_cuda(at::TensorIteratorBase&)::{lambda()#3}>(int)::{lambda(int)#1}>(int) | elementwise direct_copy | PyTorch | glue
        void at::native::reduce_kernel<512, 1, at::native::ReduceOp<c10::Half, at::native::MeanOps<float>, 4> >(int) | reduce MeanOps | PyTorch | work
        void cutlass::Kernel2<cutlass_80_tensorop_s16816gemm_64x64_tn>(cutlass_80_tensorop_s16816gemm_64x64_tn::Params) | cutlass_80_tensorop_s16816gemm_64x64_tn | CUTLASS | work
        sm90_xmma_fprop_implicit_gemm_f16f16_f16f32_f32_nhwckrsc_nhwc_tilesize64x128x64_warpgroupsize1x1x1_execute_kernel__5x_cudnn | sm90_xmma_fprop_implicit_gemm 64x128x64 #6fd7 | cuDNN | work
        sm80_xmma_fprop_implicit_gemm_i8i8_i8i32_f32_execute_kernel_trt | sm80_xmma_fprop_implicit_gemm_i8i8_i8i32_f32 | TensorRT | work";

    #[test]
    fn names_read_as_their_owners_meant_them() {
        for case in CASES.lines().map(str::trim) {
            let label = Label::of_kernel(case.split(" | ").next().unwrap());
            let owner = label.meaning.map_or("-", |meaning| meaning.owner);
            assert_eq!(format!("{} | {} | {owner} | {}", label.full, label.short, label.class().name()), case);
        }
    }

    #[test]
    fn the_kernels_of_llama_cpp_and_tensorrt_have_their_owner_and_each_a_short_name_of_its_own() {
        let (mut owner, mut short_names) = ("", std::collections::BTreeSet::new());
        for line in include_str!("../../../../tests/data/cases/kernel-names.txt").lines().filter(|it| !it.is_empty()) {
            if let Some(comment) = line.strip_prefix("# ") {
                owner = comment;
                continue;
            }
            let label = Label::of_kernel(line);
            assert_eq!(label.meaning.map(|meaning| meaning.owner), Some(owner), "{line}");
            assert!(short_names.insert(label.short), "{line}");
        }
        assert_eq!(short_names.len(), 36);
    }

    #[test]
    fn any_text_gets_a_short_name() {
        let mut random = fastrand::Rng::with_seed(6);
        let pieces = ["<", ">", "(", ")", "::", " ", "é", "_", "Kernel", "cutlass", "elementwise_kernel", "operator"];
        for _ in 0..5000 {
            let name: String = (0..random.usize(1..30)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            assert!((1..=64).contains(&Label::of_kernel(&name).short.len()), "{name}");
        }
    }
}
