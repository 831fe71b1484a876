//! What a kind of track must provide.

use std::ops::RangeInclusive;

use super::legend::Entry;
use crate::window::drawing::canvas::Canvas;
use crate::window::scene::Scene;
use crate::window::scene::axis::Axis;

/// A plot, with its legend left of the axis.
pub(super) trait Track {
    /// Its title, if its key has several tracks.
    fn title(&self) -> Option<&str> {
        None
    }

    /// Why it has nothing to draw at any time.
    fn absence(&self) -> Option<String>;

    /// Whether nothing in it changes enough in view to be seen, so that one row of values says it all.
    fn is_quiet(&self, _axis: &Axis) -> bool {
        false
    }

    /// Returns the legend's entries, with their values at the scene's time.
    fn entries(&self, scene: &Scene<'_>) -> Vec<Entry>;

    /// Paints the track. `emphasis` is the entry under the pointer.
    fn paint(&self, canvas: Canvas, axis: &Axis, scene: &Scene<'_>, emphasis: Option<usize>);

    /// The title and the span of the frame or the request that it draws at `x`.
    fn span_at(&self, _axis: &Axis, _x: f32) -> Option<(String, RangeInclusive<i64>)> {
        None
    }
}
