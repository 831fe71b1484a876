//! The name, the file and the lines of Python's code objects.

use std::collections::BTreeMap;
use std::sync::Arc;

use tegralens_common::text::cut;
use tegralens_protocol::{Function, Origin};

use super::layout::Layout;
use super::lines;
use crate::cpu::own_memory::OwnMemory;
use crate::cpu::stack::Call;

/// When the known code objects take more, all are forgotten.
const MAX_KEPT_BYTES: usize = 2 << 20;
const MAX_TEXT_LETTERS: u64 = 1024;
const MAX_LINE_TABLE_BYTES: u64 = 64 << 10;
const MAX_NAME_BYTES: usize = 120;

struct Code {
    /// The addresses of its name, file and lines, and its first line. They tell it from a later one in its place.
    identity: [u64; 4],
    function: Arc<Function>,
    line_table: Vec<u8>,
}

pub(super) struct CodeObjects {
    /// The addresses of the types of code and of text.
    code_type: u64,
    text_type: u64,
    by_address: BTreeMap<u64, Code>,
    kept_bytes: usize,
}

impl CodeObjects {
    pub(super) fn new(code_type: u64, text_type: u64) -> Self {
        Self { code_type, text_type, by_address: BTreeMap::new(), kept_bytes: 0 }
    }

    /// Returns the call that a frame is, from its code object and the value of its instruction field.
    pub(super) fn call(
        &mut self,
        memory: &mut OwnMemory,
        layout: &Layout,
        code: u64,
        instruction: u64,
    ) -> Option<Call> {
        (memory.u64_at(code, layout.object_type)? == self.code_type).then_some(())?;
        let [name, file, lines] =
            [layout.code_name, layout.code_file, layout.code_lines].map(|it| memory.u64_at(code, it));
        let identity = [name?, file?, lines?, memory.u32_at(code, layout.code_first_line)?.into()];
        if self.by_address.get(&code).is_none_or(|known| known.identity != identity) {
            let read = self.read(memory, layout, identity)?;
            self.kept_bytes += read.line_table.len() + 512;
            if self.kept_bytes > MAX_KEPT_BYTES {
                *self = Self::new(self.code_type, self.text_type);
            }
            self.by_address.insert(code, read);
        }
        let offset = match layout.minor {
            ..=9 => u64::from(instruction as u32),
            10 => 2 * u64::from(instruction as u32),
            _ => instruction.wrapping_sub(code).wrapping_sub(layout.code_instructions),
        };
        // A frame that has not begun is just before its first instruction.
        let offset = if (-2..0).contains(&(offset as i32)) { 0 } else { offset };
        let known = &self.by_address[&code];
        let line = lines::line_offset(layout.minor, &known.line_table, offset).map(|it| it + identity[3] as i64);
        Some(Call::Named(Arc::clone(&known.function), line.and_then(|line| line.try_into().ok()).unwrap_or(0)))
    }

    fn read(&self, memory: &mut OwnMemory, layout: &Layout, identity: [u64; 4]) -> Option<Code> {
        let [name, file, lines, _] = identity;
        let (name, path) = (self.text(memory, layout, name)?, self.text(memory, layout, file)?);
        let mut line_table = vec![0; memory.u64_at(lines, layout.bytes_length)?.min(MAX_LINE_TABLE_BYTES) as usize];
        memory.read(lines.checked_add(layout.bytes_data)?, &mut line_table)?;
        let (file, origin) = short_path(&path);
        let name = name.rsplit("<locals>.").next().unwrap_or_default();
        let [name, file] = [name, file].map(|text| cut(text, MAX_NAME_BYTES).to_owned());
        Some(Code { identity, function: Arc::new(Function { name, file, origin }), line_table })
    }

    fn text(&self, memory: &mut OwnMemory, layout: &Layout, object: u64) -> Option<String> {
        (memory.u64_at(object, layout.object_type)? == self.text_type).then_some(())?;
        // From 3.14 on, a build without the GIL gives the first flag a whole byte.
        let first_flag_bits = if layout.is_free_threaded && layout.minor >= 14 { 8 } else { 2 };
        let state = memory.u32_at(object, layout.text_state)? >> first_flag_bits;
        let (letter_bytes, is_compact, is_ascii) = ((state & 7) as usize, state & 8 != 0, state & 16 != 0);
        (is_compact && [1, 2, 4].contains(&letter_bytes)).then_some(())?;
        let more_bytes = if layout.minor < 12 { 24 } else { 16 };
        let data = object.checked_add(layout.ascii_data + if is_ascii { 0 } else { more_bytes })?;
        let letters = memory.u64_at(object, layout.text_length)?.min(MAX_TEXT_LETTERS) as usize;
        let mut bytes = vec![0; letters * letter_bytes];
        memory.read(data, &mut bytes)?;
        let letter = |bytes: &[u8]| char::from_u32(bytes.iter().rfold(0, |code, &byte| code << 8 | u32::from(byte)));
        Some(bytes.chunks(letter_bytes).map(|bytes| letter(bytes).unwrap_or(char::REPLACEMENT_CHARACTER)).collect())
    }
}

/// Returns a file's path within its package, or its name alone. The directories above may name a user or a customer.
fn short_path(path: &str) -> (&str, Origin) {
    let of_package = ["/site-packages/", "/dist-packages/"].iter().find_map(|place| path.rsplit_once(place));
    let of_standard_library = || path.rsplit_once("/lib/python3")?.1.split_once('/');
    match of_package.or_else(of_standard_library) {
        Some((_, within)) => (within, Origin::Library),
        None if path.starts_with("<frozen") => (path, Origin::Library),
        None => (path.rsplit('/').next().unwrap_or(path), Origin::Program),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_loses_the_directories_outside_its_package() {
        assert_eq!(short_path("/home/ada/secret-customer/app.py"), ("app.py", Origin::Program));
        assert_eq!(short_path("/usr/lib/python3.8/json/encoder.py"), ("json/encoder.py", Origin::Library));
        let of_torch = "/home/ada/.venv/lib/python3.12/site-packages/torch/nn/modules/conv.py";
        assert_eq!(short_path(of_torch), ("torch/nn/modules/conv.py", Origin::Library));
    }
}
