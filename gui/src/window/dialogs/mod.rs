//! What opens over the window, and the screenshot of it.

pub(crate) mod file_dialog;
pub(crate) mod help;
pub(crate) mod note_editor;
pub(crate) mod screenshot;
