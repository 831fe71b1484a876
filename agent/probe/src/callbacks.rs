//! What the probe does when the program calls the driver. This needs CUPTI's one subscription.
//!
//! Only the driver's functions are watched. The runtime's call them, and share their correlation id.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use cudarc::cupti::sys::{CUpti_ApiCallbackSite, CUpti_CallbackData, CUpti_CallbackDomain, CUpti_CallbackIdResource};
use tegralens_protocol::{FailedAllocation, MemoryKind};

use crate::allocations::{ALLOCATIONS, Action, Change};
use crate::clock::monotonic_ns;
use crate::cupti::{Cupti, Subscription};
use crate::inbox::{self, Note, What};
use crate::{driver, guarded, lock, ranges};

const DRIVER: u32 = CUpti_CallbackDomain::CUPTI_CB_DOMAIN_DRIVER_API as u32;
const RESOURCE: u32 = CUpti_CallbackDomain::CUPTI_CB_DOMAIN_RESOURCE as u32;
const CONTEXT_ENDS: u32 = CUpti_CallbackIdResource::CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING as u32;

/// CUDA 13.0 has about 830 functions.
const MAX_ID: u32 = 2048;
const OUT_OF_MEMORY: u32 = 2;

/// By callback id: the function's plain name, and what it means here.
static FUNCTIONS: OnceLock<Vec<Option<(&'static str, Role)>>> = OnceLock::new();

/// Whether CUPTI gives no records of allocations, as in 10.2. Relaxed: it guards no other memory.
static FOLLOWS_BLOCKS: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The correlation id and the start of the call that this thread is in.
    static ENTERED: Cell<Option<(u32, u64)>> = const { Cell::new(None) };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    /// Its arguments begin with where the address goes, and the size.
    Allocate(MemoryKind),
    /// They are where the address and the pitch go, the width and the height.
    AllocateRows,
    /// Its second argument is a size, and CUPTI or `Map` tells of its success.
    Ask,
    /// It names no size, but can run out of memory or change the stack limit.
    Prepare,
    /// Its argument is the address.
    Free,
    /// Its arguments begin with the address and the size.
    Map,
    Unmap,
    /// It gives the GPU work, or waits for it.
    Timed,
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
        _ if starts(&["cuArrayCreate", "cuArray3DCreate", "cuMipmappedArrayCreate", "cuGraphInstantiate"])
            || starts(&[
                "cuCtxCreate",
                "cuDevicePrimaryCtxRetain",
                "cuCtxSetLimit",
                "cuModuleLoad",
                "cuLibraryLoad",
            ]) =>
        {
            Role::Prepare
        }
        _ if starts(&["cuLaunch", "cuGraphLaunch", "cuMemcpy", "cuMemset"]) || name.ends_with("Synchronize") => {
            Role::Timed
        }
        _ => return None,
    };
    Some((name, role))
}

/// Asks for the callbacks that are needed, and no others: each costs the program time.
pub(crate) fn listen(cupti: &Cupti, subscription: &Subscription, follows_blocks: bool, times_calls: bool) {
    FOLLOWS_BLOCKS.store(follows_blocks, Ordering::Relaxed);
    let functions =
        FUNCTIONS.get_or_init(|| (0..MAX_ID).map(|id| cupti.callback_name(DRIVER, id).and_then(function)).collect());
    for (id, role) in (0..).zip(functions).filter_map(|(id, function)| Some((id, (*function)?.1))) {
        let is_wanted = match role {
            Role::Free => follows_blocks,
            Role::Timed => times_calls,
            _ => true,
        };
        subscription.listen(DRIVER, id, is_wanted);
    }
    subscription.listen(RESOURCE, CONTEXT_ENDS, true);
}

pub(crate) unsafe extern "C" fn on_callback(_: *mut c_void, domain: u32, id: u32, data: *const c_void) {
    guarded(|| {
        match (domain, id) {
            _ if data.is_null() => {}
            (RESOURCE, CONTEXT_ENDS) => {
                // SAFETY: this domain's data begins with the context.
                note(0, Action::EndContext(unsafe { Cupti::context_id(*data.cast()) }?));
            }
            (DRIVER, _) => {
                let (name, role) = (*FUNCTIONS.get()?.get(id as usize)?)?;
                // SAFETY: this domain's data has had this layout since before 10.2, and its one enum has two values.
                let call = unsafe { &*data.cast::<CUpti_CallbackData>() };
                let is_over = call.callbackSite == CUpti_ApiCallbackSite::CUPTI_API_EXIT;
                match role {
                    Role::Timed => time(name, call.correlationId, is_over),
                    // SAFETY: the call is over, and the role is that of its function.
                    _ if is_over => unsafe { follow(name, role, call) },
                    _ => {}
                }
            }
            _ => {}
        }
        Some(())
    });
}

fn time(name: &'static str, correlation: u32, is_over: bool) {
    if !is_over {
        return ENTERED.set(Some((correlation, monotonic_ns())));
    }
    // A call that was under way when the mode changed has no start.
    if let Some((_, start_ns)) = ENTERED.take().filter(|&(entered, _)| entered == correlation) {
        let what = What::Call { name, range: ranges::innermost(), correlation };
        inbox::post(Note { what, thread: inbox::thread_id(), start_ns, end_ns: monotonic_ns() });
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
    // SAFETY: each role is asked only for arguments that its functions have, and those are all 64 bits wide.
    let argument = |index| unsafe { *call.functionParams.cast::<u64>().add(index) };
    // SAFETY: asked only after a success, when the driver has just written there.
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
        Role::Free => note(argument(0), Action::Free),
        // A mapping outlives its context.
        Role::Map => note(argument(0), Action::Allocate { kind: MemoryKind::Mapped, bytes: argument(1), context: 0 }),
        Role::Unmap => note(argument(0), Action::Unmap { bytes: argument(1) }),
        _ => {}
    }
    // A call that has just made a context may have changed which one is current.
    if !call.context.is_null()
        && !name.starts_with("cuCtxCreate")
        && let Some(context) = driver::current_context(context)
    {
        lock(&ALLOCATIONS).note_context(context);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_with_other_arguments_are_not_mistaken_for_their_namesakes() {
        assert_eq!(function("cuMemAlloc_v2"), Some(("cuMemAlloc", Role::Allocate(MemoryKind::Device))));
        assert_eq!(function("cuMemAllocAsync_ptsz"), Some(("cuMemAllocAsync", Role::Ask)));
        assert_eq!(function("cuCtxSynchronize_v2"), Some(("cuCtxSynchronize", Role::Timed)));
        for name in ["cuMemAlloc", "cuMemMapArrayAsync", "cuMemFreeAsync", "cuCtxGetLimit", "cuCtxGetDevice"] {
            assert_eq!(function(name), None, "{name}");
        }
    }
}
