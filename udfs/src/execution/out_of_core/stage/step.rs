//! The operation that a stage applies to the rows of its plan before staging them.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::CompressionType;
use datafusion::common::Result;
use serde::{Deserialize, Serialize};

use super::model_step::ModelStep;
use super::statistics::StageStatistics;
use super::table_step::TableStep;
use super::training_step::TrainingStep;
use super::transform::BatchTransform;
use crate::context::CallContext;

#[derive(Debug, Serialize, Deserialize)]
pub enum StageStep {
    Table(TableStep),
    Model {
        model_url: String,
        step: ModelStep,
    },
    /// Its plan is a single placeholder row, so that it runs as exactly one task.
    Training(Box<TrainingStep>),
}

impl StageStep {
    /// Loads what the step needs for one partition. A training step does all its work here.
    pub async fn create_transform(
        &self,
        directory_url: &str,
        statistics: &mut StageStatistics,
        context: &Arc<CallContext>,
    ) -> Result<BatchTransform> {
        match self {
            Self::Table(step) => step.create_transform(&context.task_context).await,
            Self::Model { model_url, step } => step.create_transform(model_url, context).await,
            Self::Training(step) => {
                let mut batches = step.run_training(directory_url, statistics, context).await?;
                Ok(Box::new(move |_, _| Ok(std::mem::take(&mut batches))))
            }
        }
    }

    pub fn get_output_schema(&self, input_schema: SchemaRef) -> SchemaRef {
        match self {
            Self::Table(step) => step.get_output_schema(input_schema),
            Self::Model { step, .. } => step.get_output_schema(&input_schema),
            Self::Training(step) => step.request.schema(),
        }
    }

    /// The maximum rows per input batch.
    pub fn get_max_batch_rows(&self) -> usize {
        match self {
            Self::Table(TableStep::CopyInput { max_batch_rows }) => *max_batch_rows,
            Self::Model { step: ModelStep::TransformFeatures { node_table, .. }, .. } => node_table.max_batch_rows(),
            _ => usize::MAX,
        }
    }

    /// Only copies of the user's tables are compressed, since they may be mostly zeros.
    pub fn get_compression(&self) -> Option<CompressionType> {
        matches!(self, Self::Table(TableStep::CopyInput { .. } | TableStep::FilterByIds { .. }))
            .then_some(CompressionType::LZ4_FRAME)
    }
}

impl From<TableStep> for StageStep {
    fn from(step: TableStep) -> Self {
        Self::Table(step)
    }
}

/// Displays only the name of the variant, because its fields may contain user data.
impl fmt::Display for StageStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let debug_text = match self {
            Self::Table(step) => format!("{step:?}"),
            Self::Model { step, .. } => format!("{step:?}"),
            Self::Training(step) => format!("Train{:?}", step.input),
        };
        f.write_str(debug_text.split(|character: char| !character.is_alphabetic()).next().unwrap_or_default())
    }
}
