//! The first stage of a fit: from the user's columns to one dense, centered, low-dimensional matrix.

pub mod encoder;
pub mod feature_kind;
pub mod imputer;
pub mod preprocessor;
pub mod projection;
pub mod scalar_encoder;
pub mod scaler;
pub mod table;
pub mod unscaled;
