//! Finds the interpreter, its threads and their frames.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::Arc;

use tegralens_protocol::{Function, Origin};

use super::code::CodeObjects;
use super::layout::{GIL_BYTES, GIL_HOLDER, GIL_IS_LOCKED, Layout};
use crate::collect::inbox::thread_id;
use crate::cpu::native::Library;
use crate::cpu::own_memory::OwnMemory;
use crate::cpu::stack::{Call, MAX_CALLS, Stack};

const MAX_THREADS: usize = 2048;

/// A native thread that calls into Python gets a new state each time, at the front of the list.
const NEWEST_THREADS: usize = 8;

const READS_PER_STACK: usize = 4;

/// Where glibc keeps a thread's id in its `pthread_t`. It is checked on the sampler's own thread.
const PTHREAD_ID_OFFSET: u64 = if cfg!(target_arch = "aarch64") { 208 } else { 720 };

/// Frames of this owner and later ones stand for the interpreter's C code.
const FIRST_INTERNAL_OWNER: u8 = 3;

#[derive(Clone, Copy)]
struct Frame {
    address: u64,
    code: u64,
    instruction: u64,
}

pub(in crate::cpu) struct Interpreter {
    runtime: u64,
    minor: u8,
    /// This is `None` until the interpreter has started, and after its end.
    layout: Option<Layout>,
    code_objects: CodeObjects,
    /// The address of each thread's state when the threads were last listed.
    thread_states: BTreeMap<u32, u64>,
    garbage_collection: Arc<Function>,
}

impl Interpreter {
    /// Looks for CPython in a library. The error is a sentence on one that cannot be read.
    pub(in crate::cpu) fn find(library: &Library, memory: &mut OwnMemory) -> Option<Result<Self, String>> {
        let [Some(code_type), Some(text_type), runtime, version, of_3_10, of_3_9, of_3_8] = library.addresses_of([
            "PyCode_Type",
            "PyUnicode_Type",
            "_PyRuntime",
            // This is there from 3.11 on. Each of the earlier releases is told by a function that it brought.
            "Py_Version",
            "Py_NewRef",
            "PyFrame_GetCode",
            "PyConfig_Read",
        ]) else {
            return None;
        };
        let told = version.and_then(|version| memory.u8_at(version, 2));
        let minor = told.or(of_3_10.and(Some(10))).or(of_3_9.and(Some(9))).or(of_3_8.and(Some(8))).unwrap_or(0);
        let Some(runtime) = runtime.filter(|_| Layout::is_known(minor)) else {
            return Some(Err("Python's functions are not seen, since only CPython 3.8 to 3.15 can be read.".into()));
        };
        // SAFETY: this has no preconditions.
        let own_pthread = unsafe { libc::pthread_self() };
        if minor < 11 && memory.u32_at(own_pthread, PTHREAD_ID_OFFSET) != Some(thread_id()) {
            return Some(Err("Python's functions are not seen: with this C library that needs CPython 3.11.".into()));
        }
        let name = Function::GARBAGE_COLLECTION.to_owned();
        Some(Ok(Self {
            runtime,
            minor,
            layout: None,
            code_objects: CodeObjects::new(code_type, text_type),
            thread_states: BTreeMap::new(),
            garbage_collection: Arc::new(Function { name, file: String::new(), origin: Origin::Runtime }),
        }))
    }

    pub(in crate::cpu) fn list_threads(&mut self, memory: &mut OwnMemory) {
        memory.forget();
        self.layout = Layout::read(memory, self.runtime, self.minor);
        self.thread_states.clear();
        self.list_newest_threads(memory, MAX_THREADS);
    }

    fn list_newest_threads(&mut self, memory: &mut OwnMemory, count: usize) -> Option<()> {
        let layout = self.layout?;
        let mut state = memory.u64_at(layout.interpreter, layout.first_thread)?;
        for _ in 0..count {
            let next = memory.u64_at(state, layout.thread_next)?;
            // Before 3.11, the state of a thread that is starting still has the id of its parent.
            if innermost_frame(memory, &layout, state).is_some() {
                self.thread_states.extend(thread_of(memory, &layout, state).map(|thread| (thread, state)));
            }
            state = next;
        }
        Some(())
    }

    pub(in crate::cpu) fn is_gil(&self, futex: u64) -> bool {
        self.layout.is_some_and(|layout| futex.wrapping_sub(layout.gil) < GIL_BYTES)
    }

    /// The thread that holds the GIL, and its state.
    pub(in crate::cpu) fn gil_holder(&self, memory: &mut OwnMemory) -> Option<(u32, u64)> {
        let layout = self.layout.as_ref()?;
        (memory.u32_at(layout.gil, GIL_IS_LOCKED)? == 1).then_some(())?;
        let state = memory.u64_at(layout.gil, GIL_HOLDER)?;
        Some((thread_of(memory, layout, state)?, state))
    }

    fn state_of(&mut self, memory: &mut OwnMemory, layout: &Layout, thread: u32) -> Option<u64> {
        let known = |states: &BTreeMap<u32, u64>, memory: &mut OwnMemory| {
            let state = *states.get(&thread)?;
            (thread_of(memory, layout, state)? == thread).then(|| innermost_frame(memory, layout, state))??;
            Some(state)
        };
        known(&self.thread_states, memory).or_else(|| {
            self.list_newest_threads(memory, NEWEST_THREADS);
            known(&self.thread_states, memory)
        })
    }

    /// Returns `None` for a thread that is not in Python, and an empty stack for one that could not be read.
    pub(in crate::cpu) fn stack(&mut self, memory: &mut OwnMemory, thread: u32, is_asleep: bool) -> Option<Stack> {
        let layout = self.layout?;
        memory.forget();
        let state = self.state_of(memory, &layout, thread)?;
        let is_collecting = memory.u32_at(layout.is_collecting, 0) == Some(1)
            && self.gil_holder(memory).is_some_and(|(holder, _)| holder == thread);

        // The thread changes its frames while they are read, so only what two reads in a row agree on is believed.
        let mut earlier = frames(memory, &layout, state);
        for _ in 1..READS_PER_STACK {
            memory.forget();
            let later = frames(memory, &layout, state);
            let agreed =
                earlier.as_deref().zip(later.as_deref()).and_then(|(earlier, later)| common_part(earlier, later));
            let call = |frame: &Frame| self.code_objects.call(memory, &layout, frame.code, frame.instruction);
            if let Some(mut calls) = agreed.and_then(|frames| frames.iter().map(call).collect::<Option<Vec<_>>>()) {
                if is_collecting && !is_asleep {
                    calls.insert(0, Call::Named(Arc::clone(&self.garbage_collection), 0));
                }
                return Some(Stack { calls, is_cut: later.is_some_and(|frames| frames.len() == MAX_CALLS) });
            }
            earlier = later;
        }
        innermost_frame(memory, &layout, state).map(|_| Stack::default())
    }
}

fn thread_of(memory: &mut OwnMemory, layout: &Layout, state: u64) -> Option<u32> {
    let id = memory.u64_at(state, layout.thread_id)?;
    if layout.minor < 11 { memory.u32_at(id, PTHREAD_ID_OFFSET) } else { id.try_into().ok() }
}

fn innermost_frame(memory: &mut OwnMemory, layout: &Layout, state: u64) -> Option<u64> {
    let pointer = memory.u64_at(state, layout.thread_frame)?;
    let frame = layout.indirect_frame.map_or(Some(pointer), |offset| memory.u64_at(pointer, offset))?;
    // From 3.15 on, a thread that runs no Python has one internal frame.
    let is_empty = frame == 0 || is_internal(memory, layout, frame)? && memory.u64_at(frame, layout.frame_caller)? == 0;
    (!is_empty).then_some(frame)
}

fn is_internal(memory: &mut OwnMemory, layout: &Layout, frame: u64) -> Option<bool> {
    layout.frame_owner.map_or(Some(false), |offset| Some(memory.u8_at(frame, offset)? >= FIRST_INTERNAL_OWNER))
}

/// Returns a thread's frames, the innermost first.
fn frames(memory: &mut OwnMemory, layout: &Layout, state: u64) -> Option<Vec<Frame>> {
    let (mut frames, mut address) = (Vec::new(), innermost_frame(memory, layout, state)?);
    // A chain that changes while it is read can have a loop.
    for _ in 0..4 * MAX_CALLS {
        if address == 0 || frames.len() == MAX_CALLS {
            return Some(frames);
        }
        if !is_internal(memory, layout, address)? {
            // From 3.14 on, the lowest bits of this reference are flags.
            let code = memory.u64_at(address, layout.frame_code)? & !3;
            frames.push(Frame { address, code, instruction: memory.u64_at(address, layout.frame_instruction)? });
        }
        address = memory.u64_at(address, layout.frame_caller)?;
    }
    None
}

/// Returns the outer frames of `later` that `earlier` has too.
fn common_part<'a>(earlier: &[Frame], later: &'a [Frame]) -> Option<&'a [Frame]> {
    let is_same = |(one, other): &(&Frame, &Frame)| (one.address, one.code) == (other.address, other.code);
    if earlier.len() == MAX_CALLS && later.len() == MAX_CALLS {
        // Neither reaches the outermost frame, so they cannot be lined up. So deep a stack is a recursion.
        return Some(later).filter(|_| later.iter().filter(|it| it.code == earlier[MAX_CALLS / 2].code).count() > 1);
    }
    let count = earlier.iter().rev().zip(later.iter().rev()).take_while(is_same).count();
    (count > 0).then(|| &later[later.len() - count..])
}
