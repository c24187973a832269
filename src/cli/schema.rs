//! `graphcluster schema`.

use std::io::Write;

use super::error::CommandError;
use super::output::StandardOutput;
use crate::pipeline::Pipeline;

pub fn print_schema() -> Result<(), CommandError> {
    StandardOutput.write_all(Pipeline::generate_json_schema().as_bytes())?;
    Ok(StandardOutput.flush()?)
}
