//! Layout of the SVG scatter plot: scaling to the plot area, and label placement.

use minijinja::{Value, context};

use super::data::PlotPoint;
use super::format::abbreviate_text;

/// Only this many of the largest clusters are labelled.
const MAX_LABEL_COUNT: usize = 30;
/// The width and height of the plot area, in SVG user units.
const PLOT_SIZE: [f32; 2] = [520.0, 380.0];
/// The margin around the plot area, and the minimum distance between two labels.
const MARGIN: f32 = 20.0;

/// Builds the template variable `plot`. `cluster_labels` has the template's label object for each cluster index.
pub fn build_plot_context(points: &[PlotPoint], cluster_labels: impl Iterator<Item = Value>) -> Value {
    let ranges = [0, 1].map(|axis| {
        let coordinates = points.iter().map(|point| point.position[axis]);
        (coordinates.clone().fold(f32::INFINITY, f32::min), coordinates.fold(f32::NEG_INFINITY, f32::max))
    });
    let scale_position = |point: &PlotPoint| {
        [0, 1].map(|axis| match ranges[axis] {
            (min, max) if max > min => MARGIN + PLOT_SIZE[axis] * (point.position[axis] - min) / (max - min),
            _ => MARGIN + PLOT_SIZE[axis] / 2.0,
        })
    };
    let mut label_positions = Vec::new();
    let series = cluster_labels.enumerate().map(|(index, label)| {
        let members = points.iter().filter(|point| point.cluster_index == index);
        let label_position = match index < MAX_LABEL_COUNT {
            true => find_label_position(&Vec::from_iter(members.clone().map(scale_position)), &label_positions),
            false => None,
        };
        label_positions.extend(label_position);
        let markers = members.map(|point| {
            context! { id => abbreviate_text(&point.id), position => round_coordinates(scale_position(point)) }
        });
        context! { label, label_position => label_position.map(round_coordinates), markers => Vec::from_iter(markers) }
    });
    context! {
        series => Vec::from_iter(series),
        point_count => points.len(),
        size => round_coordinates(PLOT_SIZE.map(|length| length + 2.0 * MARGIN)),
    }
}

/// Rounds to one decimal place, which keeps the SVG small.
fn round_coordinates(position: [f32; 2]) -> Vec<f64> {
    position.map(|coordinate| (f64::from(coordinate) * 10.0).round() / 10.0).into()
}

/// Returns the medoid of `positions`, among those farther than [`MARGIN`] from all `label_positions`.
fn find_label_position(positions: &[[f32; 2]], label_positions: &[[f32; 2]]) -> Option<[f32; 2]> {
    let compute_distance = |a: &[f32; 2], b: &[f32; 2]| (a[0] - b[0]).hypot(a[1] - b[1]);
    positions
        .iter()
        .filter(|position| label_positions.iter().all(|label| compute_distance(position, label) > MARGIN))
        .map(|position| (positions.iter().map(|other| compute_distance(position, other)).sum::<f32>(), *position))
        .min_by(|(a, _), (b, _)| a.total_cmp(b))
        .map(|(_, position)| position)
}
