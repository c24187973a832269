//! Runs SQL and a pipeline in a `graphcluster::Session`.

use std::error::Error;

use graphcluster::{FileFormat, Pipeline, RunOptions, Session, Settings};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let session = Session::new(Settings { memory_limit: 1 << 30, ..Settings::default() })?;
    session.sql(include_str!("tables.sql")).await?;
    session.sql("SELECT * FROM graph_cluster('payments', 'customers', 4) LIMIT 3").await?.show().await?;

    // The pipeline's paths are relative to the directory of its YAML file.
    let temporary_directory = tempfile::tempdir()?;
    let directory = temporary_directory.path();
    std::fs::write(directory.join("segments.yaml"), include_str!("segments.yaml"))?;
    for table in ["payments", "customers"] {
        let rows = session.context().table(table).await?;
        graphcluster::save(rows, FileFormat::Parquet, &directory.join(format!("{table}.parquet"))).await?;
    }

    let pipeline = Pipeline::load(&directory.join("segments.yaml"))?;
    let options = RunOptions { params: [("k".into(), "4".into())].into(), ..RunOptions::default() };
    session.run_pipeline(&pipeline, &options).await?;

    session.register_path("published", &directory.join("segments.parquet")).await?;
    let query = "SELECT cluster_id, count(*) AS customers FROM published GROUP BY cluster_id ORDER BY cluster_id";
    Ok(session.sql(query).await?.show().await?)
}
