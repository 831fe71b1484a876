//! Which of the ranges around a launch are layers.

use tegralens_common::range_names::{MYELIN, TENSORRT, is_of_model};
use tegralens_protocol::RangeLabel;

/// What stands between the names of a layer and of those around it.
pub(crate) const SEPARATOR: &str = " › ";

/// The range around a whole inference. Releases add a suffix such as `V3`.
const ENQUEUE: &str = "TensorRT:ExecutionContext::";

/// Returns the layers of a label, the outermost first, each with its index among the label's ranges.
///
/// Within TensorRT only its own layers and Myelin's steps count. The range around an inference would only repeat their
/// sum, and the ranges of cuDNN and cuBLAS would split a layer by its tactic.
pub(crate) fn layers_of(label: &RangeLabel) -> impl Iterator<Item = (usize, &str)> {
    let first_of_model = label.ranges.iter().position(|name| name.starts_with(TENSORRT)).unwrap_or(usize::MAX);
    let has_layer = label.ranges.iter().any(|name| is_of_model(name) && !name.starts_with(ENQUEUE));
    let is_layer = move |&(index, name): &(usize, &str)| {
        index < first_of_model || is_of_model(name) && !(has_layer && name.starts_with(ENQUEUE))
    };
    let ranges = label.ranges.iter().map(|name| &**name).enumerate().filter(is_layer);
    ranges.map(|(index, name)| (index, name.strip_prefix(TENSORRT).or(name.strip_prefix(MYELIN)).unwrap_or(name)))
}

/// Returns the names of a label's layers as one text.
pub(crate) fn path_of(label: &RangeLabel) -> String {
    Vec::from_iter(layers_of(label).map(|(_, name)| name)).join(SEPARATOR)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tensorrts_layers_are_keyed_by_domain_with_myelins_steps_beneath() {
        let path = |ranges: &str| {
            path_of(&RangeLabel { ranges: ranges.split('|').map(Into::into).collect(), ..RangeLabel::default() })
        };
        assert_eq!(path("infer|TensorRT:ExecutionContext::enqueueV3|TensorRT:Conv_0|cuDNN:forward"), "infer › Conv_0");
        assert_eq!(
            path("TensorRT:ExecutionContext::enqueue|TensorRT:{Foreign}|myelin-exec:/MatMul"),
            "{Foreign} › /MatMul"
        );
        assert_eq!(path("TensorRT:ExecutionContext::enqueue|cuBLAS:gemm"), "ExecutionContext::enqueue");
        assert_eq!(path("backbone|aten::conv2d"), "backbone › aten::conv2d");
    }
}
