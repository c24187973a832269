//! Conversion between the domain types and format version 1. Tensors are numbered in the order in which they are
//! encoded, which is the order of their fields in the description.

use super::safetensors::{MissingTensorError, TensorStore};
use super::v1;
use crate::graph::propagation::GraphFilter;
use crate::linalg::distance::Metric;
use crate::linear_model::affine::AffineMap;
use crate::model::classifier::ClassifierPredictor;
use crate::model::lookup::LookupPredictor;
use crate::model::refinement::SbmRefinement;
use crate::model::transform::FeatureTransform;
use crate::model::{Model, ModelMetadata, Predictor};
use crate::preprocessing::encoder::Encoder;
use crate::preprocessing::feature_kind::FeatureKind;
use crate::preprocessing::preprocessor::{ColumnGroup, Preprocessor};
use crate::preprocessing::projection::Projection;
use crate::preprocessing::scalar_encoder::{CategoryEncoder, NumberEncoder, ScalarEncoder};
use crate::preprocessing::scaler::RobustScaler;
use crate::sbm::model::SbmParameters;
use crate::training::classifier::MlpClassifier;

type DecodeResult<T> = Result<T, MissingTensorError>;

pub fn encode_model(model: &Model, tensors: &mut TensorStore) -> v1::Model {
    let rule = match &model.predictor {
        Predictor::Classifier(predictor) => v1::Rule::Learned(Box::new(v1::Learned {
            view: encode_transform(&predictor.transform, tensors),
            scales: tensors.insert(&predictor.input_scales),
            classifier: v1::Classifier {
                hidden: encode_affine_map(&predictor.classifier.hidden, tensors),
                output: encode_affine_map(&predictor.classifier.output, tensors),
            },
            refinement: predictor.refinement.as_ref().map(|refinement| encode_refinement(refinement, tensors)),
        })),
        Predictor::Lookup(predictor) => {
            v1::Rule::Members { keys: tensors.insert(&predictor.keys), labels: tensors.insert(&predictor.labels) }
        }
    };
    v1::Model {
        method: model.metadata.method.clone(),
        columns: model.metadata.feature_layout.clone(),
        numbers: model.cluster_ids.clone(),
        typical_weight: model.metadata.geometric_mean_weight,
        rule,
        column_options: model.metadata.column_options.clone(),
    }
}

pub fn decode_model(stored: v1::Model, tensors: &mut TensorStore) -> DecodeResult<Model> {
    let predictor = match stored.rule {
        v1::Rule::Learned(stored) => Predictor::Classifier(Box::new(ClassifierPredictor {
            transform: decode_transform(stored.view, tensors)?,
            input_scales: tensors.take(stored.scales)?,
            classifier: MlpClassifier {
                hidden: decode_affine_map(stored.classifier.hidden, tensors)?,
                output: decode_affine_map(stored.classifier.output, tensors)?,
            },
            refinement: stored.refinement.map(|stored| decode_refinement(stored, tensors)).transpose()?,
        })),
        v1::Rule::Members { keys, labels } => {
            Predictor::Lookup(LookupPredictor { keys: tensors.take(keys)?, labels: tensors.take(labels)? })
        }
    };
    let metadata = ModelMetadata {
        method: stored.method,
        feature_layout: stored.columns,
        column_options: stored.column_options,
        geometric_mean_weight: stored.typical_weight,
    };
    Ok(Model { metadata, cluster_ids: stored.numbers, predictor })
}

pub fn encode_transform(transform: &FeatureTransform, tensors: &mut TensorStore) -> v1::View {
    let groups = transform.preprocessor.groups.iter().map(|ColumnGroup { encoder, projection }| {
        let axes = tensors.insert(&projection.components);
        (encoder.into(), v1::Projection { axes, mean: tensors.insert(&projection.mean) })
    });
    v1::View {
        preparation: v1::Preparation { groups: groups.collect() },
        axes: tensors.insert(&transform.components),
        source: match transform.feature_kind {
            FeatureKind::TermCounts => v1::Source::Terms,
            FeatureKind::Numeric => v1::Source::Measurements,
            FeatureKind::SpectralEmbedding => v1::Source::Structure,
        },
        geometry: match transform.metric {
            Metric::Cosine => v1::Geometry::Directions,
            Metric::Euclidean => v1::Geometry::Positions,
        },
        filter: match transform.filter {
            GraphFilter::PageRank(damping_factor) => v1::Filter::Decaying(damping_factor),
            GraphFilter::KHop(hop_count) => v1::Filter::Plain(hop_count),
        },
    }
}

pub fn decode_transform(stored: v1::View, tensors: &mut TensorStore) -> DecodeResult<FeatureTransform> {
    let groups = stored.preparation.groups.into_iter().map(|(encoder, v1::Projection { axes, mean })| {
        let projection = Projection { components: tensors.take(axes)?, mean: tensors.take(mean)? };
        Ok(ColumnGroup { encoder: encoder.into(), projection })
    });
    Ok(FeatureTransform {
        preprocessor: Preprocessor { groups: groups.collect::<DecodeResult<_>>()? },
        components: tensors.take(stored.axes)?,
        feature_kind: match stored.source {
            v1::Source::Terms => FeatureKind::TermCounts,
            v1::Source::Measurements => FeatureKind::Numeric,
            v1::Source::Structure => FeatureKind::SpectralEmbedding,
        },
        metric: match stored.geometry {
            v1::Geometry::Directions => Metric::Cosine,
            v1::Geometry::Positions => Metric::Euclidean,
        },
        filter: match stored.filter {
            v1::Filter::Decaying(damping_factor) => GraphFilter::PageRank(damping_factor),
            v1::Filter::Plain(hop_count) => GraphFilter::KHop(hop_count),
        },
    })
}

fn encode_refinement(refinement: &SbmRefinement, tensors: &mut TensorStore) -> v1::Refinement {
    v1::Refinement {
        own: encode_affine_map(&refinement.feature_model, tensors),
        affinities: v1::Affinities {
            between: tensors.insert(&refinement.parameters.affinity_matrix),
            absent: tensors.insert(&refinement.parameters.non_edge_penalty),
            log_shares: tensors.insert(&refinement.parameters.log_priors),
        },
        rounds: refinement.iteration_count,
    }
}

fn decode_refinement(stored: v1::Refinement, tensors: &mut TensorStore) -> DecodeResult<SbmRefinement> {
    Ok(SbmRefinement {
        feature_model: decode_affine_map(stored.own, tensors)?,
        parameters: SbmParameters {
            affinity_matrix: tensors.take(stored.affinities.between)?,
            non_edge_penalty: tensors.take(stored.affinities.absent)?,
            log_priors: tensors.take(stored.affinities.log_shares)?,
        },
        iteration_count: stored.rounds,
    })
}

fn encode_affine_map(map: &AffineMap, tensors: &mut TensorStore) -> v1::Linear {
    v1::Linear { weights: tensors.insert(&map.weights), bias: tensors.insert(&map.bias) }
}

fn decode_affine_map(stored: v1::Linear, tensors: &mut TensorStore) -> DecodeResult<AffineMap> {
    Ok(AffineMap { weights: tensors.take(stored.weights)?, bias: tensors.take(stored.bias)? })
}

impl From<&Encoder> for v1::Coding {
    fn from(encoder: &Encoder) -> Self {
        match *encoder {
            Encoder::Scalars(ScalarEncoder { ref numbers, ref categories }) => Self::Scalars {
                numbers: Vec::from_iter(numbers.iter().map(|&NumberEncoder { column, ref scaler, weight }| {
                    v1::Number { column, scale: scaler.into(), weight }
                })),
                categories: Vec::from_iter(categories.iter().map(
                    |&CategoryEncoder { column, ref frequencies, weight }| v1::Category {
                        column,
                        shares: frequencies.clone(),
                        weight,
                    },
                )),
            },
            Encoder::NumericVector { column, ref scalers } => {
                Self::Measurements { column, scales: scalers.iter().map(Into::into).collect() }
            }
            Encoder::TermCounts { column, ref idf } => Self::Terms { column, rarity: idf.clone() },
        }
    }
}

impl From<v1::Coding> for Encoder {
    fn from(stored: v1::Coding) -> Self {
        match stored {
            v1::Coding::Scalars { numbers, categories } => Self::Scalars(ScalarEncoder {
                numbers: Vec::from_iter(numbers.into_iter().map(|v1::Number { column, scale, weight }| {
                    NumberEncoder { column, scaler: scale.into(), weight }
                })),
                categories: Vec::from_iter(categories.into_iter().map(|v1::Category { column, shares, weight }| {
                    CategoryEncoder { column, frequencies: shares, weight }
                })),
            }),
            v1::Coding::Measurements { column, scales } => {
                Self::NumericVector { column, scalers: scales.into_iter().map(Into::into).collect() }
            }
            v1::Coding::Terms { column, rarity } => Self::TermCounts { column, idf: rarity },
        }
    }
}

impl From<&RobustScaler> for v1::Standardizer {
    fn from(&RobustScaler { half_median, inverse_half_scale, mean, inverse_std }: &RobustScaler) -> Self {
        Self { half_centre: half_median, per_half_spread: inverse_half_scale, mean, per_deviation: inverse_std }
    }
}

impl From<v1::Standardizer> for RobustScaler {
    fn from(v1::Standardizer { half_centre, per_half_spread, mean, per_deviation }: v1::Standardizer) -> Self {
        Self { half_median: half_centre, inverse_half_scale: per_half_spread, mean, inverse_std: per_deviation }
    }
}
