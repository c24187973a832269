//! The JSON description of a version 1 model file. These structs are frozen: their names, types and field order are
//! the file format. Any change but a new optional field needs a new version in a module of its own.

use serde::{Deserialize, Serialize};

/// The name of a tensor in the same file.
pub type TensorName = String;

#[derive(Serialize, Deserialize)]
pub struct Model {
    pub method: String,
    /// The caller's feature layout.
    pub columns: serde_json::Value,
    /// The cluster id of each label.
    pub numbers: Vec<i32>,
    /// The geometric mean of the edge weights.
    pub typical_weight: Option<f64>,
    /// The predictor.
    pub rule: Rule,
    /// The caller's column options.
    #[serde(default, skip_serializing_if = "serde_json::Value::is_null")]
    pub column_options: serde_json::Value,
}

#[derive(Serialize, Deserialize)]
pub enum Rule {
    /// A classifier predictor.
    Learned(Box<Learned>),
    /// A lookup predictor.
    Members { keys: TensorName, labels: TensorName },
}

#[derive(Serialize, Deserialize)]
pub struct Learned {
    pub view: View,
    /// The classifier's input scales.
    pub scales: TensorName,
    pub classifier: Classifier,
    pub refinement: Option<Refinement>,
}

/// The feature transform.
#[derive(Serialize, Deserialize)]
pub struct View {
    pub preparation: Preparation,
    /// The projection after preprocessing.
    pub axes: TensorName,
    pub source: Source,
    pub geometry: Geometry,
    pub filter: Filter,
}

/// The feature kind: term counts, numeric, or a spectral embedding.
#[derive(Serialize, Deserialize)]
pub enum Source {
    Terms,
    Measurements,
    Structure,
}

/// The metric: cosine or Euclidean.
#[derive(Serialize, Deserialize)]
pub enum Geometry {
    Directions,
    Positions,
}

/// The graph filter: PageRank with a damping factor, or a hop count.
#[derive(Serialize, Deserialize)]
pub enum Filter {
    Decaying(f64),
    Plain(usize),
}

/// The preprocessor.
#[derive(Serialize, Deserialize)]
pub struct Preparation {
    pub groups: Vec<(Coding, Projection)>,
}

/// The encoder of a column group.
#[derive(Serialize, Deserialize)]
pub enum Coding {
    Scalars {
        numbers: Vec<Number>,
        categories: Vec<Category>,
    },
    /// A numeric vector.
    Measurements {
        column: usize,
        scales: Vec<Standardizer>,
    },
    /// Term counts, with their inverse document frequencies.
    Terms {
        column: usize,
        rarity: Vec<f32>,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Number {
    pub column: usize,
    pub scale: Standardizer,
    pub weight: f32,
}

#[derive(Serialize, Deserialize)]
pub struct Category {
    pub column: usize,
    /// The relative frequency of each category.
    pub shares: Vec<f32>,
    pub weight: f32,
}

/// A robust scaler: half the median, the inverse of half the scale, the mean and the inverse standard deviation.
#[derive(Serialize, Deserialize)]
pub struct Standardizer {
    pub half_centre: f64,
    pub per_half_spread: f64,
    pub mean: f32,
    pub per_deviation: f32,
}

#[derive(Serialize, Deserialize)]
pub struct Projection {
    /// The principal components.
    pub axes: TensorName,
    pub mean: TensorName,
}

#[derive(Serialize, Deserialize)]
pub struct Classifier {
    pub hidden: Linear,
    pub output: Linear,
}

#[derive(Serialize, Deserialize)]
pub struct Linear {
    pub weights: TensorName,
    pub bias: TensorName,
}

#[derive(Serialize, Deserialize)]
pub struct Refinement {
    /// The feature model.
    pub own: Linear,
    pub affinities: Affinities,
    /// The iteration count.
    pub rounds: usize,
}

/// The block model's affinity matrix, non-edge penalty and log-priors.
#[derive(Serialize, Deserialize)]
pub struct Affinities {
    pub between: TensorName,
    pub absent: TensorName,
    pub log_shares: TensorName,
}
