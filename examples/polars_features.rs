//! Derives features in Polars, clusters them, and reads the result as a Polars data frame.

use std::error::Error;

use graphcluster::polars::prelude::*;
use graphcluster::{Session, Settings};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let session = Session::new(Settings::default())?;
    session.sql(include_str!("tables.sql")).await?;
    let payments = session.sql_polars("SELECT * FROM payments").await?;
    let mut customers = session.sql_polars("SELECT * FROM customers").await?;

    let visits = customers.column("logins")?.cast(&DataType::Float64)? + 1.0;
    let spend_per_visit = (customers.column("monthly_spend")? / &visits)?;
    let region = customers.column("region")?.cast(&DataType::from_categories(Categories::global()))?;
    customers.with_column(spend_per_visit.with_name("spend_per_visit".into()))?.with_column(region)?;
    let large_payments = payments.filter(&payments.column("amount")?.f64()?.gt(2.0))?;

    session.register_polars("edges", &large_payments)?;
    session.register_polars("features", &customers)?;
    let clusters = session.sql_polars("SELECT * FROM graph_cluster('edges', 'features', 4)").await?;

    let cluster_ids = clusters.column("cluster_id")?.i32()?;
    for cluster_id in 0..4 {
        println!("cluster {cluster_id}: {} customers", clusters.filter(&cluster_ids.equal(cluster_id))?.height());
    }
    Ok(())
}
