//! Registers the SQL functions in your own DataFusion `SessionContext`.

use datafusion::common::Result;
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::DFParser;

#[tokio::main]
async fn main() -> Result<()> {
    let context = SessionContext::new();
    graphcluster_udfs::register(&context)?;

    for statement in DFParser::parse_sql(include_str!("tables.sql"))? {
        let plan = context.state().statement_to_plan(statement).await?;
        context.execute_logical_plan(plan).await?;
    }

    let query = "
        SELECT cluster_id, count(*) AS customers
        FROM graph_cluster((SELECT * FROM payments WHERE amount > 2), 'customers', 4, seed => 1)
        GROUP BY cluster_id ORDER BY cluster_id";
    context.sql(query).await?.show().await
}
