//! The functions that the CUDA driver and the OpenCL loader call first, and the worker that those start.

mod inject;
mod opencl_layer;
mod tracer;
mod worker;
