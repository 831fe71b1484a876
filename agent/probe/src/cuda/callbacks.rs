//! What the probe does when the program calls the driver. This needs CUPTI's one subscription.
//!
//! Only the driver's functions are watched. The runtime's call them, and share their correlation id. Nothing here calls
//! CUDA, which can hang within a callback.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use cudarc::cupti::sys::{
    CUpti_ApiCallbackSite, CUpti_CallbackData, CUpti_CallbackDomain, CUpti_CallbackIdResource, CUpti_CallbackIdState,
    CUpti_ModuleResourceData, CUpti_ResourceData,
};
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUlimit};
use tegralens_protocol::{FailedAllocation, MemoryKind};

use super::cupti::Cupti;
use super::label_callbacks::{self, GraphCall, GraphData, NODE_CALLBACKS};
use super::other_profiler::{self, MAX_CALLBACK_ID};
use super::subscription::Subscription;
use super::unseen::{self, UntracedFeature};
use super::{driver, errors, records};
use crate::base::clock::monotonic_ns;
use crate::base::guard::{guarded, lock};
use crate::collect::allocations::{ALLOCATIONS, Action, Change};
use crate::collect::inbox::{self, ThreadSpan, ThreadWork};
use crate::collect::{launchers, ranges};

const DRIVER: u32 = CUpti_CallbackDomain::CUPTI_CB_DOMAIN_DRIVER_API as u32;
const RESOURCE: u32 = CUpti_CallbackDomain::CUPTI_CB_DOMAIN_RESOURCE as u32;
const CONTEXT_ENDS: u32 = CUpti_CallbackIdResource::CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING as u32;
const MODULE_LOADED: u32 = CUpti_CallbackIdResource::CUPTI_CBID_RESOURCE_MODULE_LOADED as u32;
const STATE: u32 = CUpti_CallbackDomain::CUPTI_CB_DOMAIN_STATE as u32;
const FATAL_ERROR: u32 = CUpti_CallbackIdState::CUPTI_CBID_STATE_FATAL_ERROR as u32;

const OUT_OF_MEMORY: u32 = 2;

/// Each driver function's plain name and its role, indexed by callback id.
static FUNCTIONS: OnceLock<Vec<Option<(&'static str, Role)>>> = OnceLock::new();

// These hold the probe's `Interest`, since another profiler's callbacks come here too. Relaxed ordering is enough, as
// they guard no other memory.
static IS_LISTENING: AtomicBool = AtomicBool::new(false);
static FOLLOWS_BLOCKS: AtomicBool = AtomicBool::new(false);
static TIMES_CALLS: AtomicBool = AtomicBool::new(false);
static LABELS_LAUNCHES: AtomicBool = AtomicBool::new(false);
static ARE_LAUNCH_LABELS_PAUSED: AtomicBool = AtomicBool::new(false);
static LABELS_NODES: AtomicBool = AtomicBool::new(false);

/// What the probe wants beyond failed allocations, mappings and stack limits.
#[derive(Clone, Copy, Default)]
pub(crate) struct Interest {
    /// Whether allocations and frees are followed here, for a CUPTI such as 10.2 that gives no records of them.
    pub(crate) follows_blocks: bool,
    pub(crate) times_calls: bool,
    pub(crate) reads_modules: bool,
    pub(crate) labels_launches: bool,
    pub(crate) labels_nodes: bool,
    pub(crate) notes_launchers: bool,
}

thread_local! {
    /// The correlation id and the start of the call that this thread is in.
    static ENTERED: Cell<Option<(u32, u64)>> = const { Cell::new(None) };
}

/// What a driver function does, and so how its arguments are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    /// It allocates. Its arguments begin with the place for the address, and the size.
    Allocate(MemoryKind),
    /// It allocates rows. Its arguments are the places for the address and the pitch, the width and the height.
    AllocateRows,
    /// It asks for memory. Its second argument is a size, and CUPTI's records or `Map` report its success.
    Ask,
    /// It names no size, but can run out of memory.
    Prepare,
    /// It sets a limit, and can run out of memory. Its arguments are which limit, and the value.
    SetLimit,
    /// It reads a limit. Its arguments are the place for the value, and which limit.
    GetLimit,
    /// It instantiates a graph, and can run out of memory. Its third argument is the graph's flags, or leads to them.
    Instantiate {
        has_parameters: bool,
    },
    /// It shows that the program has work that CUPTI does not record.
    Reveal(UntracedFeature),
    /// It frees. Its argument is the address.
    Free,
    /// It maps memory. Its arguments begin with the address and the size, as do those of `Unmap`.
    Map,
    Unmap,
    /// It gives the GPU work.
    Launch,
    /// It waits for the GPU, or has a stream call the program.
    Wait,
    /// It matters only to the labels of a graph's nodes.
    Graph(GraphCall),
}

/// `cuMemAlloc_v2` is `cuMemAlloc` to users. The functions without `_v2` take 32-bit sizes, and are long out of use.
fn function(full_name: &'static str) -> Option<(&'static str, Role)> {
    let name = full_name.split('_').next()?;
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    let role = match full_name.trim_end_matches("_ptsz") {
        "cuMemAlloc_v2" => Role::Allocate(MemoryKind::Device),
        "cuMemAllocManaged" => Role::Allocate(MemoryKind::Managed),
        "cuMemAllocHost_v2" | "cuMemHostAlloc" => Role::Allocate(MemoryKind::Pinned),
        "cuMemAllocPitch_v2" => Role::AllocateRows,
        "cuMemAllocAsync" | "cuMemAllocFromPoolAsync" | "cuMemCreate" | "cuMemHostRegister_v2" => Role::Ask,
        "cuMemFree_v2" | "cuMemFreeHost" => Role::Free,
        "cuMemMap" => Role::Map,
        "cuMemUnmap" => Role::Unmap,
        "cuCtxSetLimit" => Role::SetLimit,
        "cuCtxGetLimit" => Role::GetLimit,
        "cuGraphInstantiateWithFlags" => Role::Instantiate { has_parameters: false },
        "cuGraphInstantiateWithParams" => Role::Instantiate { has_parameters: true },
        "cuGraphCreate" => Role::Graph(GraphCall::Begin),
        "cuGraphExecUpdate" | "cuGraphExecUpdate_v2" => Role::Graph(GraphCall::Update),
        "cuGraphExecChildGraphNodeSetParams" => Role::Graph(GraphCall::UpdateChild),
        "cuGraphExecDestroy" => Role::Graph(GraphCall::Destroy),
        _ if starts(&["cuStreamBeginCapture"]) => Role::Graph(GraphCall::Begin),
        "cuGraphConditionalHandleCreate" => Role::Reveal(UntracedFeature::ConditionalNodes),
        _ if starts(&["cuGraphicsEGLRegister", "cuGraphicsGLRegister", "cuImportExternalMemory"])
            || starts(&["cuEGLStreamConsumerConnect", "cuEGLStreamProducerConnect"]) =>
        {
            Role::Reveal(UntracedFeature::SharedBuffers)
        }
        _ if starts(&["cuArrayCreate", "cuArray3DCreate", "cuMipmappedArrayCreate", "cuGraphInstantiate"])
            || starts(&["cuCtxCreate", "cuDevicePrimaryCtxRetain", "cuModuleLoad", "cuLibraryLoad"]) =>
        {
            Role::Prepare
        }
        _ if starts(&["cuLaunchHostFunc"]) || name.ends_with("Synchronize") => Role::Wait,
        _ if starts(&["cuLaunch", "cuGraphLaunch", "cuMemcpy", "cuMemset"]) => Role::Launch,
        _ => return None,
    };
    Some((name, role))
}

/// Asks for the callbacks that `interest` needs and no others, since each costs the program time. Without an interest
/// it asks for none.
///
/// It returns the first refusal, and still asks for the rest.
pub(crate) fn listen(cupti: &Cupti, subscription: &Subscription, interest: Option<Interest>) -> Result<(), String> {
    let is_listening = interest.is_some();
    let Interest { follows_blocks, times_calls, reads_modules, labels_launches, labels_nodes, notes_launchers } =
        interest.unwrap_or_default();
    let labels_nodes = labels_nodes && records::have_node_ids(cupti.release.version);
    LABELS_LAUNCHES.store(labels_launches, Ordering::Relaxed);
    LABELS_NODES.store(labels_nodes, Ordering::Relaxed);
    IS_LISTENING.store(is_listening, Ordering::Relaxed);
    FOLLOWS_BLOCKS.store(follows_blocks, Ordering::Relaxed);
    TIMES_CALLS.store(times_calls, Ordering::Relaxed);

    let functions = FUNCTIONS
        .get_or_init(|| (0..MAX_CALLBACK_ID).map(|id| cupti.callback_name(DRIVER, id).and_then(function)).collect());
    let of_driver = (0..).zip(functions).filter_map(|(id, function)| {
        let is_wanted = match (*function)?.1 {
            Role::Free => follows_blocks,
            Role::Launch => times_calls || labels_launches || notes_launchers,
            Role::Wait => times_calls,
            Role::Graph(_) => labels_nodes,
            _ => is_listening,
        };
        Some((DRIVER, id, is_wanted))
    });
    let of_state = cupti.release.reports_fatal_errors().then_some((STATE, FATAL_ERROR));
    let others = of_state.into_iter().chain([(RESOURCE, CONTEXT_ENDS)]).map(|(domain, id)| (domain, id, is_listening));
    let of_modules = (RESOURCE, MODULE_LOADED, reads_modules);
    for id in NODE_CALLBACKS {
        // Older releases lack some of these, and then follow fewer changes of a graph.
        drop(subscription.listen(RESOURCE, id, labels_nodes));
    }
    let all = of_driver.chain(others).chain([of_modules]);
    let switch = |(domain, id, is_wanted)| {
        // A CUPTI that is newer than the driver names functions that it then refuses to watch.
        let is_absent = || domain == DRIVER && cupti.callback_name(DRIVER, id).is_some_and(driver::lacks);
        subscription.listen(domain, id, is_wanted).or_else(|refusal| if is_absent() { Ok(()) } else { Err(refusal) })
    };
    all.map(switch).fold(Ok(()), Result::and)
}

/// Stops or resumes the labelling of launches between the bursts of a sample, when no record would use the labels.
pub(crate) fn pause_launch_labels(is_paused: bool) {
    ARE_LAUNCH_LABELS_PAUSED.store(is_paused, Ordering::Relaxed);
}

pub(crate) unsafe extern "C" fn on_callback(user_data: *mut c_void, domain: u32, id: u32, data: *const c_void) {
    if IS_LISTENING.load(Ordering::Relaxed) && !data.is_null() {
        // SAFETY: the arguments are CUPTI's.
        guarded(|| unsafe { take_callback(domain, id, data) });
    }
    if let Some(callback) = other_profiler::callback_for(domain, id) {
        // SAFETY: the subscription is that profiler's, and so is the user data.
        unsafe { callback(user_data, domain, id, data) };
    }
}

/// # Safety
/// `data` must be what CUPTI gives with this callback.
unsafe fn take_callback(domain: u32, id: u32, data: *const c_void) -> Option<()> {
    /// `CUpti_StateData`, whose enum in cudarc lacks the codes of later releases.
    #[repr(C)]
    struct Notification {
        code: u32,
        message: *const c_char,
    }

    match (domain, id) {
        // SAFETY: this domain's data begins with the context.
        (RESOURCE, CONTEXT_ENDS) => note(0, Action::EndContext(unsafe { Cupti::context_id(*data.cast()) }?)),
        // SAFETY: this callback's descriptor is a module's, whose bytes last until it returns.
        (RESOURCE, MODULE_LOADED) => unsafe {
            let module = (*data.cast::<CUpti_ResourceData>()).resourceDescriptor.cast::<CUpti_ModuleResourceData>();
            let module = module.as_ref().filter(|module| !module.pCubin.is_null())?;
            unseen::look_at_module(std::slice::from_raw_parts(module.pCubin.cast(), module.cubinSize));
        },
        // SAFETY: this domain's data is a notification, whose message is null or text.
        (STATE, FATAL_ERROR) => unsafe {
            let Notification { code, message } = *data.cast();
            errors::note_fatal(code, &if message.is_null() { c"" } else { CStr::from_ptr(message) }.to_string_lossy());
        },
        // SAFETY: the descriptor of these callbacks is a graph's.
        (RESOURCE, _) if NODE_CALLBACKS.contains(&id) && LABELS_NODES.load(Ordering::Relaxed) => unsafe {
            let graph = (*data.cast::<CUpti_ResourceData>()).resourceDescriptor.cast::<GraphData>();
            label_callbacks::take_node_callback(id, graph.as_ref()?);
        },
        (DRIVER, _) => {
            let (name, role) = (*FUNCTIONS.get()?.get(id as usize)?)?;
            // SAFETY: this domain's data has had this layout since before 10.2, and its one enum has two values.
            let call = unsafe { &*data.cast::<CUpti_CallbackData>() };
            let is_over = call.callbackSite == CUpti_ApiCallbackSite::CUPTI_API_EXIT;
            if role == Role::Launch && !is_over {
                launchers::note_launch(call.correlationId);
            }
            // SAFETY: the role is that of the call's function.
            unsafe { label(name, role, call, is_over) };
            match role {
                Role::Launch | Role::Wait if TIMES_CALLS.load(Ordering::Relaxed) => {
                    time(name, call.correlationId, is_over)
                }
                Role::Launch | Role::Wait | Role::Graph(_) => {}
                // SAFETY: the call is over, and the role is that of its function.
                _ if is_over => unsafe { follow(name, role, call) },
                _ => {}
            }
        }
        _ => {}
    }
    Some(())
}

/// # Safety
/// `call` must be the entry or the exit of a function that has this name and role.
unsafe fn label(name: &str, role: Role, call: &CUpti_CallbackData, is_over: bool) {
    // SAFETY: every driver function returns a `CUresult`, which is there at its exit.
    let has_failed = || unsafe { call.functionReturnValue.cast::<u32>().as_ref() } != Some(&0);
    // SAFETY: each graph call is asked only for arguments that its functions have, and those take 64 bits.
    let argument = |index| unsafe { *call.functionParams.cast::<u64>().add(index) };
    let graph_call = match role {
        Role::Launch
            if !LABELS_LAUNCHES.load(Ordering::Relaxed) || ARE_LAUNCH_LABELS_PAUSED.load(Ordering::Relaxed) =>
        {
            return;
        }
        Role::Launch if is_over => return label_callbacks::leave_launch(call.correlationId, has_failed()),
        Role::Launch => return label_callbacks::enter_launch(call.correlationId),
        Role::Graph(graph_call) => graph_call,
        _ if name.starts_with("cuGraphInstantiate") => GraphCall::Instantiate,
        _ => return,
    };
    if is_over {
        // SAFETY: the arguments are those of this call.
        unsafe { label_callbacks::leave_graph_call(graph_call, call.correlationId, has_failed(), argument) };
    } else if LABELS_NODES.load(Ordering::Relaxed) && !call.functionParams.is_null() {
        label_callbacks::enter_graph_call(graph_call, call.correlationId, argument);
    }
}

fn time(name: &'static str, correlation: u32, is_over: bool) {
    if !is_over {
        return ENTERED.set(Some((correlation, monotonic_ns())));
    }
    // A call that was under way when the mode changed has no start.
    if let Some((_, start_ns)) = ENTERED.take().filter(|&(entered, _)| entered == correlation) {
        let what = ThreadWork::Call { name, range: ranges::innermost(), correlation };
        inbox::post(ThreadSpan { what, thread: inbox::thread_id(), start_ns, end_ns: monotonic_ns() });
    }
}

fn note(address: u64, action: Action) {
    lock(&ALLOCATIONS).note(Change { time_ns: monotonic_ns(), address, action });
}

/// # Safety
/// `call` must be the exit of a function that has this role.
unsafe fn follow(name: &str, role: Role, call: &CUpti_CallbackData) {
    if call.functionParams.is_null() || call.functionReturnValue.is_null() {
        return;
    }
    // SAFETY: every driver function returns a `CUresult`.
    let error = unsafe { *call.functionReturnValue.cast::<u32>() };
    // SAFETY: each role is asked only for arguments that its functions have, and those all take 64 bits with padding.
    let argument = |index| unsafe { *call.functionParams.cast::<u64>().add(index) };
    // SAFETY: asked only after a success, when the driver has just written or read there.
    let result = |index| unsafe { *std::ptr::with_exposed_provenance::<u64>(argument(index) as usize) };

    if error != 0 {
        let asked_bytes = match role {
            Role::Allocate(_) | Role::Ask => Some(argument(1)),
            Role::AllocateRows => Some(argument(2).saturating_mul(argument(3))),
            _ => None,
        };
        // Libraries try things that may well be refused, such as registering memory twice.
        if error == OUT_OF_MEMORY || matches!(role, Role::Allocate(_)) && asked_bytes > Some(0) {
            let failure = FailedAllocation { time_ns: monotonic_ns(), count: 1, call: name.into(), asked_bytes, error };
            lock(&ALLOCATIONS).note_failure(failure);
        }
        return;
    }
    let (follows_blocks, context) = (FOLLOWS_BLOCKS.load(Ordering::Relaxed), call.contextUid);
    match role {
        Role::Allocate(kind) if follows_blocks && argument(1) > 0 => {
            note(result(0), Action::Allocate { kind, bytes: argument(1), context });
        }
        Role::AllocateRows if follows_blocks => {
            let bytes = result(1).saturating_mul(argument(3));
            note(result(0), Action::Allocate { kind: MemoryKind::Device, bytes, context });
        }
        Role::Free if follows_blocks => note(argument(0), Action::Free),
        // A mapping outlives its context.
        Role::Map => note(argument(0), Action::Allocate { kind: MemoryKind::Mapped, bytes: argument(1), context: 0 }),
        Role::Unmap => note(argument(0), Action::Unmap { bytes: argument(1) }),
        Role::Instantiate { has_parameters } => {
            let flags = if has_parameters { result(2) } else { argument(2) };
            if flags & CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH.0 as u64 != 0 {
                unseen::note(UntracedFeature::DeviceGraph);
            }
        }
        Role::Reveal(feature) => unseen::note(feature),
        _ => {}
    }
    let is_stack = |index| argument(index) as u32 == CUlimit::CU_LIMIT_STACK_SIZE as u32;
    let limit_bytes = match role {
        Role::SetLimit if is_stack(0) => Some(argument(1)),
        Role::GetLimit if is_stack(1) => Some(result(0)),
        _ => None,
    };
    let is_news = limit_bytes.is_some() || lock(&ALLOCATIONS).lacks_context(context);
    // A call that has just made a context may have changed which one is current.
    if is_news && !call.context.is_null() && !name.starts_with("cuCtxCreate") {
        // SAFETY: the context is the one that this callback was given.
        let device = unsafe { Cupti::device_of(call.context.cast()) };
        if let Some(device) = device {
            lock(&ALLOCATIONS).note_context(context, device, limit_bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_with_other_arguments_are_not_mistaken_for_their_namesakes() {
        assert_eq!(function("cuMemAlloc_v2"), Some(("cuMemAlloc", Role::Allocate(MemoryKind::Device))));
        assert_eq!(function("cuMemAllocAsync_ptsz"), Some(("cuMemAllocAsync", Role::Ask)));
        assert_eq!(function("cuCtxSynchronize_v2"), Some(("cuCtxSynchronize", Role::Wait)));
        for name in ["cuMemAlloc", "cuMemMapArrayAsync", "cuMemFreeAsync", "cuCtxGetDevice"] {
            assert_eq!(function(name), None, "{name}");
        }
    }
}
