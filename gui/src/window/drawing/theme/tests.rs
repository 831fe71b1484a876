use crate::window::drawing::theme::*;

fn linear(color: Color32) -> [f32; 3] {
    let rgba = egui::Rgba::from(color);
    [rgba.r(), rgba.g(), rgba.b()]
}

fn times(matrix: [[f32; 3]; 3], vector: [f32; 3]) -> [f32; 3] {
    matrix.map(|row| row.iter().zip(vector).map(|(factor, value)| factor * value).sum::<f32>())
}

/// Ottosson's Oklab, in which 0.02 is about the least distance that can be seen.
fn oklab(rgb: [f32; 3]) -> [f32; 3] {
    let cones = times([[0.4122, 0.5363, 0.0514], [0.2119, 0.6807, 0.1074], [0.0883, 0.2817, 0.6300]], rgb);
    times([[0.2105, 0.7936, -0.0041], [1.9780, -2.4286, 0.4506], [0.0259, 0.7828, -0.8087]], cones.map(f32::cbrt))
}

#[test]
fn curves_can_be_told_apart_without_any_one_kind_of_cone() {
    // Machado, Oliveira and Fernandes, 2009, at full severity.
    let deficiencies = [
        [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
        [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
        [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
    ];
    let mut too_close = Vec::new();
    for (palette, deficiency) in [&DARK, &LIGHT].into_iter().flat_map(|palette| deficiencies.map(|it| (palette, it))) {
        let seen = palette.curves().map(|color| (color, oklab(times(deficiency, linear(color)))));
        for (index, (one, seen_one)) in seen.iter().enumerate() {
            for (other, seen_other) in &seen[..index] {
                let distance = seen_one.iter().zip(seen_other).map(|(a, b)| (a - b).powi(2)).sum::<f32>().sqrt();
                too_close.extend((distance < 0.07).then_some((*one, *other, distance)));
            }
        }
    }
    assert_eq!(too_close, []);
}

#[test]
fn text_has_the_contrast_that_wcag_asks_for() {
    let contrast = |one, other| {
        let [one, other] = [one, other].map(|color| times([[0.2126, 0.7152, 0.0722]; 3], linear(color))[0] + 0.05);
        one.max(other) / one.min(other)
    };
    for it in [&DARK, &LIGHT] {
        for text in [it.text, it.weak, it.accent, it.good, it.warning, it.error, it.note] {
            assert!(
                [it.background, it.panel, it.track, it.raised].iter().all(|&fill| contrast(text, fill) >= 4.5),
                "{text:?}"
            );
        }
    }
    assert!(BARS.iter().chain([&TRANSFER_BAR]).all(|&fill| contrast(TEXT_ON_BAR, fill) >= 4.5));
}

#[test]
fn all_figures_are_equally_wide() {
    let context = Context::default();
    apply(&context);
    let output = context.run_ui(egui::RawInput::default(), |ui| {
        for font in [BODY, headline_font()] {
            let width = |text: String| ui.painter().layout_no_wrap(text, font.clone(), DARK.text).size().x;
            let widths: Vec<_> = (0..100).map(|number| width(format!("{number:02}.{number:02}%"))).collect();
            assert!(widths.iter().all(|width| (width - widths[0]).abs() < 0.1), "{widths:?}");
        }
    });
    output.drop_without_applying_deltas();
}
