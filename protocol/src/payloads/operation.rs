//! What repeats from one execution to the next.

use bincode::{Decode, Encode};

/// A name's index in its segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub struct NameId(pub u32);

/// Where in a process work was queued, by CUPTI's numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Queue {
    /// The GPU.
    pub device: u32,
    /// The CUDA context.
    pub context: u32,
    /// The CUDA stream.
    pub stream: u32,
}

impl Queue {
    const OPENCL: u32 = 1 << 31;

    /// An OpenCL command queue. Its devices are numbered apart from CUDA's, from 2^31 on.
    pub fn of_opencl(device: u32, queue: u32) -> Self {
        Self { device: Self::OPENCL | device, context: 0, stream: queue }
    }

    /// The number of its device among OpenCL's, if it is one of OpenCL's queues.
    pub fn opencl_device(self) -> Option<u32> {
        self.device.checked_sub(Self::OPENCL)
    }
}

/// The shape of a kernel launch. OpenCL gives only the two sizes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Launch {
    /// Blocks in x, y and z; in OpenCL, the global work size.
    pub grid: [u32; 3],
    /// Threads of a block in x, y and z; in OpenCL, the local work size, or zeros where the driver chose it.
    pub block: [u32; 3],
    /// Registers of each thread.
    pub registers: u16,
    /// Shared memory that the kernel declares, for each block.
    pub static_shared_bytes: u32,
    /// Shared memory that the launch adds, for each block.
    pub dynamic_shared_bytes: u32,
    /// Local memory of each thread. CUPTI often gives 0 here whatever the kernel uses.
    pub local_bytes: u32,
    /// The local memory that it needs for all threads that the GPU can hold, with the driver's share of each.
    pub local_total_bytes: u64,
}

/// What the GPU, or a thread of the program, did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub enum Work {
    /// Ran a kernel.
    Kernel {
        /// Its name as CUPTI gave it, mangled if it is C++.
        name: NameId,
        /// How it was launched.
        launch: Launch,
    },
    /// Copied memory.
    Copy {
        /// A `CUpti_ActivityMemcpyKind`, such as 1 for host to device.
        direction: u8,
        /// The kind of the source's memory as a `CUpti_ActivityMemoryKind`, such as 1 for pageable.
        from_memory: u8,
        /// The kind of the destination's memory, numbered like `from_memory`.
        to_memory: u8,
        /// How many bytes were copied.
        bytes: u64,
    },
    /// Filled memory.
    Memset {
        /// How many bytes were filled.
        bytes: u64,
    },
    /// Ran a whole CUDA graph, which [`Operation::graph`] names.
    Graph,
    /// A thread called CUDA. What the call launched has the same [`correlation`](crate::Span::correlation).
    Call {
        /// The driver's function.
        name: NameId,
        /// Linux's thread id, as the program sees it.
        thread: u32,
        /// The innermost NVTX range that the thread had pushed.
        range: Option<NameId>,
    },
    /// A thread was in an NVTX range. A mark is a range of no length.
    Range {
        /// Its message, after its domain and a colon if it has one.
        name: NameId,
        /// The thread that began it.
        thread: u32,
        /// How many pushed ranges lay around it. `None` for a mark, and for a range that was started and ended.
        depth: Option<u8>,
    },
}

impl Work {
    /// Whether the GPU did it.
    pub fn is_on_gpu(&self) -> bool {
        !matches!(self, Self::Call { .. } | Self::Range { .. })
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = NameId> {
        let names = match *self {
            Self::Kernel { name, .. } | Self::Range { name, .. } => [Some(name), None],
            Self::Call { name, range, .. } => [Some(name), range],
            Self::Copy { .. } | Self::Memset { .. } | Self::Graph => [None; 2],
        };
        names.into_iter().flatten()
    }
}

/// Work, and the queue and graph that it belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Operation {
    /// Where it was queued; all zero for a call or a range.
    pub queue: Queue,
    /// The CUDA graph that it is, or is a node of, or 0.
    pub graph: u32,
    /// What it does.
    pub work: Work,
}
