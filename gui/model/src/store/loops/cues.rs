//! What a kernel's name and shape, and the ranges around it, say about a language model.

use tegralens_common::kernel_names::Label;
use tegralens_protocol::{Launch, RangeLabel};

/// A set of things that a kernel does, or that the kernels of a step have done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cues(pub(crate) u32);

/// The words by which a kernel's name gives each cue, in lower case.
const WORDS: [(Cues, &[&str]); 6] = [
    (Cues::PRODUCT, &["gemm", "gemv", "matmul", "mul_mat", "nvjet", "marlin", "_mm_", "__myl_fc"]),
    (Cues::ATTENTION, &["flash", "fmha", "sdpa", "attn", "attention", "_mha", "soft_max", "softmax_warp"]),
    (Cues::CONVOLUTION, &["conv", "fprop", "winograd", "im2col", "nchwtonhwc", "scudnn"]),
    (Cues::LOOKUP, &["indexselect", "vectorized_gather", "embedding"]),
    (Cues::CHOICE, &["argmax", "topk", "top_k", "top_p", "multinomial", "sampl"]),
    (Cues::KV_CACHE, &["kv_cache", "kvcache", "pagedkv", "paged_kv", "paged_att", "and_cache", "writekv", "xqa"]),
];

/// These hold one of those words, and mean something else. Recurrent layers have a short convolution of their own.
const MISLEADING: [&str; 8] =
    ["convert", "ssm_conv", "causal_conv", "conv_depthwise", "upsampl", "downsampl", "resampl", "grid_sampl"];

/// A choice among a vocabulary has at least this many threads in a block, and one among experts or classes has fewer.
const VOCABULARY_THREADS: u32 = 256;

/// A step looks up one token for each of its sequences.
const FEW_ROWS: u32 = 64;

/// The number of rows that a lookup reads lies in the bits from this one up.
const ROWS_SHIFT: u32 = 16;

impl Cues {
    /// A product with a matrix.
    pub(crate) const PRODUCT: Self = Self(1);
    pub(crate) const ATTENTION: Self = Self(1 << 1);
    pub(crate) const CONVOLUTION: Self = Self(1 << 2);
    /// It looks up the embeddings of tokens.
    pub(crate) const LOOKUP: Self = Self(1 << 3);
    pub(crate) const LOOKUP_OF_FEW: Self = Self(1 << 4);
    /// It picks from a vocabulary.
    pub(crate) const CHOICE: Self = Self(1 << 5);
    /// It picks from a few, as a mixture of experts does in each layer.
    pub(crate) const ROUTING: Self = Self(1 << 6);
    /// It keeps or reads the keys and values of earlier tokens, which only a model that generates does.
    pub(crate) const KV_CACHE: Self = Self(1 << 7);
    /// It is ggml's product of a matrix and a few vectors.
    pub(crate) const GGML_VECTOR: Self = Self(1 << 8);
    /// The product or the choice is for one sequence.
    pub(crate) const ONE_ROW: Self = Self(1 << 9);
    /// It is a whole graph, whose kernels are unknown.
    pub(crate) const WHOLE_GRAPH: Self = Self(1 << 10);
    /// It was launched in a range that Edge-LLM or MLC has for that phase.
    pub(crate) const NAMED_PREFILL: Self = Self(1 << 11);
    pub(crate) const NAMED_DECODE: Self = Self(1 << 12);
    /// It was launched in a range of speculative decoding.
    pub(crate) const SPECULATION: Self = Self(1 << 13);
    /// It was launched in one of vLLM's ranges, which do not tell the phase.
    pub(crate) const NAMED_RUNTIME: Self = Self(1 << 14);
    pub(crate) const TRAINING: Self = Self(1 << 15);

    /// Whether it has any of `others`.
    pub(crate) fn has(self, others: Self) -> bool {
        self.0 & others.0 != 0
    }

    /// Returns the cues of both, without a lookup's rows.
    pub(crate) fn and(self, others: Self) -> Self {
        Self((self.0 | others.0) % (1 << ROWS_SHIFT))
    }

    fn and_if(self, applies: bool, others: Self) -> Self {
        if applies { self.and(others) } else { self }
    }

    /// How many rows a lookup reads, or 0 if that is not known.
    pub(super) fn lookup_rows(self) -> u16 {
        (self.0 >> ROWS_SHIFT) as u16
    }

    pub(crate) fn of_name(label: &Label) -> Self {
        let name = MISLEADING.iter().fold(label.short.to_lowercase(), |name, word| name.replace(word, ""));
        let by_word =
            |cues: Self, (cue, words): &(Self, &[&str])| cues.and_if(words.iter().any(|it| name.contains(it)), *cue);
        let is_cublas =
            label.meaning.is_some_and(|meaning| meaning.owner == "cuBLAS") || label.full.contains("gemvx::");
        let cues = WORDS.iter().fold(Self::default(), by_word).and_if(is_cublas, Self::PRODUCT);
        if cues.has(Self::CHOICE) && ["moe", "gating"].iter().any(|word| name.contains(word)) {
            return Self::ROUTING;
        }
        // The first number among the template's arguments counts the vectors. Older releases take only one, and have
        // the block's size there.
        let vectors = name.split(['<', ',', '>']).find_map(|argument| argument.trim().parse::<u32>().ok());
        let is_vector = name.contains("mul_mat_vec");
        cues.and_if(is_vector, Self::GGML_VECTOR)
            .and_if(is_vector && vectors.is_none_or(|it| it == 1 || it > 16), Self::ONE_ROW)
    }

    /// Adds what the shape of a launch says to the cues of the kernel's name. Only PyTorch's shapes are known.
    pub(crate) fn with_shape(self, label: &Label, launch: &Launch) -> Self {
        let is_pytorch = label.meaning.is_some_and(|meaning| meaning.owner == "PyTorch");
        let ([blocks, ..], [width, height, _]) = (launch.grid, launch.block);
        if self.has(Self::CHOICE) && is_pytorch {
            let is_one_row = label.short.contains("ArgMax") && (blocks, height) == (1, 1);
            let is_large = width.saturating_mul(height) >= VOCABULARY_THREADS;
            return if is_large { self.and_if(is_one_row, Self::ONE_ROW) } else { Self::ROUTING };
        }
        match self.has(Self::LOOKUP) {
            true if label.short.contains("vectorized_gather") => {
                Self(self.and_if(blocks <= FEW_ROWS, Self::LOOKUP_OF_FEW).0 | blocks.min(u16::MAX.into()) << ROWS_SHIFT)
            }
            true => self.and_if(!label.short.contains("LargeIndex"), Self::LOOKUP_OF_FEW),
            false => self,
        }
    }

    /// Adds what the ranges around a launch say.
    pub(crate) fn within(self, label: &RangeLabel) -> Self {
        let launched_in = &label.ranges[..label.ranges.len().saturating_sub(label.captured.into())];
        let has = |words: &[&str]| launched_in.iter().any(|name| words.iter().any(|word| name.contains(word)));
        let is_prefill = has(&["_PREFILL[", "BatchPrefill "]);
        let named = Self::default()
            .and_if(is_prefill, Self::NAMED_PREFILL)
            .and_if(has(&["VANILLA_DECODING[", "BatchDecode "]), Self::NAMED_DECODE)
            .and_if(!is_prefill && has(&["EAGLE_", "SPEC_DECODE_", "BatchVerify "]), Self::SPECULATION)
            .and_if(has(&["gpu_model_runner: "]), Self::NAMED_RUNTIME);
        Self(self.0 | named.0)
    }
}
