//! Builds a k-nearest-neighbor graph from a feature table.

use rayon::prelude::*;
use tch::Device;

use super::search::{SearchBudget, find_all_neighbors};
use crate::config::preprocessing::PreprocessingConfig;
use crate::device::initialize_libtorch;
use crate::error::{Error, Result, catch_panics};
use crate::graph::MAX_EDGES;
use crate::linalg::csr::Csr;
use crate::linalg::dense::DenseMatrix;
use crate::linalg::distance::Metric;
use crate::linalg::random::Rng;
use crate::options::{DefaultValue, OptionKind, OptionSpec, Options};
use crate::preprocessing::preprocessor::{DimensionBounds, Preprocessor, is_single_term_column};
use crate::preprocessing::table::FeatureTable;
use crate::preprocessing::unscaled::concatenate_columns;
use crate::progress::{Monitor, Observer};

const BUDGET: SearchBudget = SearchBudget { max_exact_points: 20_000, max_comparisons: 100_000 };
const MAX_UNSCALED_DIMENSION: usize = 4096;

const METRIC: OptionSpec = OptionSpec {
    name: "metric",
    kind: OptionKind::Choice(&["cosine", "euclidean"]),
    default: DefaultValue::Derived(
        "cosine for a single sparse list or map of 32 or more dimensions; otherwise euclidean",
    ),
    help: "The distance metric.",
};
const SCALE: OptionSpec = OptionSpec {
    name: "scale",
    kind: OptionKind::Flag,
    default: DefaultValue::Derived("true, unless the features are one list of up to 4,096 numbers"),
    help: "Whether the features are standardized and projected as for clustering, so that their units have no effect.",
};

/// The validated parameters of a kNN graph.
#[derive(Clone, Copy, Debug)]
pub struct NeighborSearch {
    neighbor_count: usize,
    is_scaled: bool,
    metric: Metric,
}

impl NeighborSearch {
    pub const MAX_NEIGHBORS: usize = 1000;
    pub const OPTIONS: &[&OptionSpec] = &[&METRIC, &SCALE];

    /// `is_single_list` is true if the table is one list column, whose elements share a unit.
    pub fn new(table: &FeatureTable, is_single_list: bool, neighbor_count: usize, options: &Options) -> Result<Self> {
        let (node_count, dimension) = (table.node_count(), table.dimension());
        let is_scaled = options.get(&SCALE).unwrap_or(!is_single_list || dimension > MAX_UNSCALED_DIMENSION);
        let metric = match options.get::<String>(&METRIC).as_deref() {
            Some("cosine") => Metric::Cosine,
            None if is_single_term_column(table, &PreprocessingConfig::default()) => Metric::Cosine,
            _ => Metric::Euclidean,
        };
        let message = if dimension == 0 {
            "there are no features to compare the nodes by.".to_owned()
        } else if !(1..node_count).contains(&neighbor_count) {
            format!("neighbors must be above 0 and below the number of nodes, {node_count}, but is {neighbor_count}.")
        } else if node_count * neighbor_count > MAX_EDGES {
            format!(
                "neighbors = {neighbor_count} for each of {node_count} nodes exceeds the limit of {MAX_EDGES} edges. \
                 Reduce neighbors."
            )
        } else if !is_scaled && dimension > MAX_UNSCALED_DIMENSION {
            format!(
                "scale = false supports up to {MAX_UNSCALED_DIMENSION} dimensions, but the features have {dimension}. \
                 Set scale to true."
            )
        } else {
            return Ok(Self { neighbor_count, is_scaled, metric });
        };
        Err(Error::invalid_input(message))
    }

    /// The bytes that [`Self::build_graph`] needs in addition to its input.
    pub fn estimate_memory(&self, table: &FeatureTable) -> usize {
        let bounds = match self.is_scaled {
            true => DimensionBounds::new(table, &PreprocessingConfig::default()),
            false => DimensionBounds { output: table.dimension(), max_group_input: 0 },
        };
        // The points and the result are each held twice.
        table.node_count() * (8 * bounds.output + 16 * self.neighbor_count + 48) + bounds.estimate_fit_memory()
    }

    /// Each node's neighbors, nearest first, with weights in `(0, 1]`.
    pub fn build_graph(&self, table: FeatureTable, observer: &dyn Observer) -> Result<Csr> {
        let monitor = Monitor::new(observer);
        let mut points =
            catch_panics(|| monitor.run_phase("prepare features", |monitor| self.prepare_points(table, monitor)))?;
        let (rows, metric_name) = match self.metric {
            Metric::Cosine => (normalize_points(&mut points), "cosine"),
            Metric::Euclidean => (rescale_points(&mut points), "Euclidean"),
        };
        let scaling = if self.is_scaled { "standardized" } else { "unscaled" };
        monitor.info(format!("Compared the {scaling} features by {metric_name} distance."));
        let zero_count = points.row_count() - rows.len();
        if rows.len() <= self.neighbor_count {
            return Err(Error::invalid_input(format!(
                "only {} of the nodes have a nonzero feature vector, which cosine distance requires. \
                 Set metric to 'euclidean'.",
                rows.len()
            )));
        } else if zero_count > 0 {
            monitor.warn(format!("Nodes with a zero feature vector get no neighbors: {zero_count}."));
        }
        let mut graph = monitor
            .run_phase("search", |monitor| find_all_neighbors(&points, &rows, self.neighbor_count, BUDGET, monitor))?;
        convert_distances_to_weights(&mut graph.values);
        Ok(graph)
    }

    /// Takes `table` by value, so that it is freed before the search.
    fn prepare_points(&self, table: FeatureTable, monitor: Monitor) -> Result<DenseMatrix> {
        if !self.is_scaled {
            return Ok(concatenate_columns(&table));
        }
        initialize_libtorch();
        let config = PreprocessingConfig::default();
        let preprocessor = Preprocessor::fit(&table, Device::Cpu, &config, &mut Rng::new(0), monitor)?
            .ok_or_else(|| Error::invalid_input("no feature varies, so all distances are equal."))?;
        Ok(DenseMatrix::from_tensor(&preprocessor.transform(&table, None, monitor)?))
    }
}

/// Scales each point to norm 1, so that Euclidean distances rank as cosines do. Returns the nonzero rows.
fn normalize_points(points: &mut DenseMatrix) -> Vec<u32> {
    let rows = points.values.par_chunks_mut(points.column_count).enumerate().filter_map(|(row, values)| {
        let norm = values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
        (norm > 0.0).then(|| {
            values.iter_mut().for_each(|value| *value = (f64::from(*value) / norm) as f32);
            row as u32
        })
    });
    rows.collect()
}

/// Scales all points by one power of 2, so that squared distances fit `f32`. Returns all rows.
fn rescale_points(points: &mut DenseMatrix) -> Vec<u32> {
    const MAX_EXPONENT: f64 = 40.0;
    let max_magnitude = points.values.par_iter().map(|value| value.abs()).reduce(|| f32::MIN_POSITIVE, f32::max);
    let factor = (MAX_EXPONENT - f64::from(max_magnitude).log2().ceil()).exp2();
    points.values.par_iter_mut().for_each(|value| *value = (f64::from(*value) * factor) as f32);
    (0..points.row_count() as u32).collect()
}

/// Replaces each squared distance d² by 1 / (1 + d² / m), where m is the median of the positive ones.
fn convert_distances_to_weights(values: &mut [f32]) {
    let mut positive: Vec<f32> = values.iter().copied().filter(|&value| value > 0.0).collect();
    let middle = positive.len() / 2;
    let median = if positive.is_empty() { 1.0 } else { *positive.select_nth_unstable_by(middle, f32::total_cmp).1 };
    values.par_iter_mut().for_each(|value| *value = (1.0 + *value / median).recip().max(f32::MIN_POSITIVE));
}
