//! What every part of the window draws with: the theme, small widgets, and a canvas for many rectangles.

pub(crate) mod canvas;
pub(crate) mod chart;
pub(crate) mod theme;
pub(crate) mod widgets;
