//! A CUDA program that runs a known number of kernels, copies and memsets, and prints those numbers as JSON.
//!
//! Each kernel adds one to a counter on the GPU, so the GPU itself confirms the total.
#![allow(unsafe_code)]

use std::error::Error;
use std::sync::Arc;

use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaContext, CudaStream, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

const ON_FIRST_STREAM: u32 = 100_000;
const ON_SECOND_STREAM: u32 = 2345;
const GRAPH_NODES: u32 = 200;
const GRAPH_LAUNCHES: u32 = 1000;
const UPLOADS: u32 = 7;
const MEMSETS: u32 = 5;

const KERNELS: [&str; 3] = ["tick", "_ZN5known4tockEPj", "graph_node"];

fn main() -> Result<(), Box<dyn Error>> {
    let entry = |name| {
        format!(
            ".visible .entry {name}(.param .u64 counter) {{ .reg .b64 %a; ld.param.u64 %a, [counter]; \
             cvta.to.global.u64 %a, %a; red.global.add.u32 [%a], 1; ret; }}\n"
        )
    };
    let context = CudaContext::new(0)?;
    // SAFETY: the counter is only ever added to atomically, and the context is synchronised around that.
    unsafe { context.disable_event_tracking() };
    let module = context.load_module(Ptx::from_src(format!(
        ".version 6.5\n.target sm_53\n.address_size 64\n{}",
        KERNELS.map(entry).concat()
    )))?;
    let [first, second] = [context.new_stream()?, context.new_stream()?];

    let mut counter = first.clone_htod(&[0_u32])?;
    for _ in 1..UPLOADS {
        first.memcpy_htod(&[0_u32], &mut counter)?;
    }
    for _ in 0..MEMSETS {
        first.memset_zeros(&mut counter)?;
    }
    context.synchronize()?;

    let launch = |stream: &Arc<CudaStream>, name, times| -> Result<(), Box<dyn Error>> {
        let function = module.load_function(name)?;
        let config = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
        for _ in 0..times {
            // SAFETY: each kernel takes one pointer to one u32.
            unsafe { stream.launch_builder(&function).arg(&counter).launch(config) }?;
        }
        Ok(())
    };
    launch(&first, KERNELS[0], ON_FIRST_STREAM)?;
    launch(&second, KERNELS[1], ON_SECOND_STREAM)?;

    first.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
    launch(&first, KERNELS[2], GRAPH_NODES)?;
    let graph = first
        .end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH)?
        .ok_or("no graph")?;
    for _ in 0..GRAPH_LAUNCHES {
        graph.launch()?;
    }
    context.synchronize()?;

    let in_graphs = GRAPH_NODES * GRAPH_LAUNCHES;
    assert_eq!(first.clone_dtoh(&counter)?, [ON_FIRST_STREAM + ON_SECOND_STREAM + in_graphs]);
    let counts = serde_json::json!({
        "tick": ON_FIRST_STREAM,
        "known::tock(unsigned int*)": ON_SECOND_STREAM,
        "graph_node": in_graphs,
        "[CUDA memcpy HtoD]": UPLOADS,
        "[CUDA memcpy DtoH]": 1,
        "[CUDA memset]": MEMSETS,
    });
    println!("{}", serde_json::json!({ "pid": std::process::id(), "counts": counts }));
    Ok(())
}
