//! Where the fields lie in each release of CPython. They are alike on x86-64 and aarch64.
//!
//! Up to 3.12 the offsets are those of the releases' headers. From 3.13 on the interpreter lists them itself, at the
//! start of `_PyRuntime`, and only the places in that list depend on the release.

use crate::cpu::own_memory::OwnMemory;

/// Byte offsets of fields, by the struct that they lie in.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Layout {
    pub(super) minor: u8,
    pub(super) is_free_threaded: bool,
    /// The address of the main interpreter.
    pub(super) interpreter: u64,
    /// The address of the GIL, and that of the flag that says whether garbage is being collected.
    pub(super) gil: u64,
    pub(super) is_collecting: u64,
    pub(super) first_thread: u64,
    pub(super) thread_next: u64,
    /// This holds Linux's id from 3.11 on, and a `pthread_t` before.
    pub(super) thread_id: u64,
    pub(super) thread_frame: u64,
    /// In 3.11 and 3.12, the thread points to a struct that has the frame at this offset.
    pub(super) indirect_frame: Option<u64>,
    pub(super) frame_caller: u64,
    pub(super) frame_code: u64,
    pub(super) frame_instruction: u64,
    pub(super) frame_owner: Option<u64>,
    pub(super) code_file: u64,
    pub(super) code_name: u64,
    pub(super) code_lines: u64,
    pub(super) code_first_line: u64,
    pub(super) code_instructions: u64,
    pub(super) object_type: u64,
    pub(super) bytes_length: u64,
    pub(super) bytes_data: u64,
    pub(super) text_length: u64,
    pub(super) text_state: u64,
    pub(super) ascii_data: u64,
}

// The GIL's own fields have not moved since 3.8.
pub(super) const GIL_HOLDER: u64 = 8;
pub(super) const GIL_IS_LOCKED: u64 = 16;
pub(super) const GIL_BYTES: u64 = 232;

impl Layout {
    /// Returns `None` for a release that is not known, and until the interpreter has started.
    pub(super) fn read(memory: &mut OwnMemory, runtime: u64, minor: u8) -> Option<Self> {
        let layout =
            if minor < 13 { Self::known(memory, runtime, minor) } else { Self::listed(memory, runtime, minor) };
        layout.filter(|layout| layout.interpreter != 0)
    }

    pub(super) fn is_known(minor: u8) -> bool {
        (8..=15).contains(&minor)
    }

    fn known(memory: &mut OwnMemory, runtime: u64, minor: u8) -> Option<Self> {
        let interpreter = memory.u64_at(runtime, if minor < 11 { 40 } else { 48 })?;
        let of_3_9 = Self {
            minor,
            interpreter,
            gil: runtime + 352,
            is_collecting: interpreter.checked_add(816)?,
            first_thread: 8,
            thread_next: 8,
            thread_id: 176,
            thread_frame: 24,
            frame_caller: 24,
            frame_code: 32,
            frame_instruction: 104,
            code_file: 104,
            code_name: 112,
            code_lines: 120,
            code_first_line: 40,
            object_type: 8,
            bytes_length: 16,
            bytes_data: 32,
            text_length: 16,
            text_state: 32,
            ascii_data: 48,
            ..Self::default()
        };
        let of_3_11 = Self {
            gil: runtime + 360,
            is_collecting: interpreter.checked_add(848)?,
            first_thread: 16,
            thread_id: 160,
            thread_frame: 56,
            indirect_frame: Some(8),
            frame_caller: 48,
            frame_instruction: 56,
            frame_owner: Some(69),
            code_file: 112,
            code_name: 128,
            code_lines: 136,
            code_first_line: 72,
            code_instructions: 184,
            ..of_3_9
        };
        Some(match minor {
            8 => Self { gil: runtime + 1152, is_collecting: runtime + 544, ..of_3_9 },
            9 => of_3_9,
            10 => Self { frame_instruction: 96, ..of_3_9 },
            11 => of_3_11,
            12 => Self {
                gil: memory.u64_at(interpreter, 384)?,
                is_collecting: interpreter + 312,
                first_thread: 72,
                thread_id: 144,
                indirect_frame: Some(0),
                frame_caller: 8,
                frame_code: 0,
                frame_owner: Some(70),
                code_first_line: 68,
                code_instructions: 192,
                ascii_data: 40,
                ..of_3_11
            },
            _ => return None,
        })
    }

    fn listed(memory: &mut OwnMemory, runtime: u64, minor: u8) -> Option<Self> {
        (memory.u64_at(runtime, 0)? == u64::from_le_bytes(*b"xdebugpy") && Self::is_known(minor)).then_some(())?;
        let list: Vec<u64> = (0..96).map(|index| memory.u64_at(runtime, 8 * index)).collect::<Option<_>>()?;
        // The three places are those of 3.13, 3.14 and 3.15.
        let at = |places: [usize; 3]| list[places[usize::from(minor - 13)]];
        let interpreter = memory.u64_at(runtime, list[5])?;
        Some(Self {
            minor,
            is_free_threaded: list[2] != 0,
            interpreter,
            gil: interpreter.checked_add(at([15, 16, 16]))?,
            is_collecting: interpreter.checked_add(at([10, 11, 11]))?.checked_add(at([72, 82, 95]))?,
            first_thread: list[9],
            thread_next: at([21, 24, 24]),
            thread_id: at([25, 28, 31]),
            thread_frame: at([23, 26, 26]),
            indirect_frame: None,
            frame_caller: at([29, 32, 40]),
            frame_code: at([30, 33, 41]),
            frame_instruction: at([31, 34, 42]),
            frame_owner: Some(at([33, 36, 44])),
            code_file: at([35, 40, 48]),
            code_name: at([37, 42, 50]),
            code_lines: at([38, 43, 51]),
            code_first_line: at([39, 44, 52]),
            code_instructions: at([43, 48, 56]),
            object_type: at([45, 51, 59]),
            bytes_length: at([65, 75, 87]),
            bytes_data: at([66, 76, 88]),
            text_length: at([69, 79, 91]),
            text_state: at([68, 78, 90]),
            ascii_data: at([70, 80, 92]),
        })
    }
}
