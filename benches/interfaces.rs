//! Times one query through one Rust interface, for `interfaces.py`. Usage: `interfaces INTERFACE DIRECTORY QUERY`.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;
use graphcluster::{Session, Settings};
use graphcluster_udfs::ReadFloatLists;

const TABLES: [&str; 2] = ["edges", "features"];

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let [interface, directory, query] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: interfaces context|session|polars DIRECTORY QUERY".into());
    };
    let get_table_path = |table| format!("{directory}/{table}.parquet");
    let create_session = async || {
        let session = Session::new(Settings::default())?;
        for table in TABLES {
            session.register_path(table, Path::new(&get_table_path(table))).await?;
        }
        datafusion::common::Result::<_>::Ok(session)
    };
    let mut start_time = Instant::now();
    let row_count: usize = match interface.as_str() {
        "context" => {
            let state = SessionStateBuilder::new_with_default_features();
            let context = SessionContext::from(state.with_physical_optimizer_rule(Arc::new(ReadFloatLists)).build());
            graphcluster_udfs::register(&context)?;
            for table in TABLES {
                context.register_parquet(table, get_table_path(table), Default::default()).await?;
            }
            context.sql(query).await?.collect().await?.iter().map(|batch| batch.num_rows()).sum()
        }
        "session" => {
            create_session().await?.sql(query).await?.collect().await?.iter().map(|batch| batch.num_rows()).sum()
        }
        "polars" => {
            let session = create_session().await?;
            let edges = session.sql_polars("SELECT * FROM edges").await?;
            let features = session.sql_polars("SELECT * FROM features").await?;
            start_time = Instant::now();
            session.register_polars("edges", &edges)?;
            session.register_polars("features", &features)?;
            session.sql_polars(query).await?.height()
        }
        _ => return Err(format!("unknown interface '{interface}': expected context, session or polars").into()),
    };
    println!(r#"{{"seconds": {}, "row_count": {row_count}}}"#, start_time.elapsed().as_secs_f64());
    Ok(())
}
