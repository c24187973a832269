//! The functions in a `SessionContext` that the user created.

use std::sync::Arc;

use graphcluster::datafusion::common::{DataFusionError, Result};
use graphcluster::datafusion::execution::memory_pool::MemoryConsumer;
use graphcluster::datafusion::execution::runtime_env::RuntimeEnvBuilder;
use graphcluster::datafusion::object_store::memory::InMemory;
use graphcluster::datafusion::object_store::{ObjectStoreExt, path::Path};
use graphcluster::datafusion::prelude::{SessionConfig, SessionContext};
use graphcluster_udfs::internal::ErrorKind;
use tokio::runtime::Builder;

use crate::fixture::{Fixture, GRAPH_SQL, RecordingListener, assert_contains, format_rows};
use crate::resources::wait_until;

const FIT_QUERY: &str = "SELECT * FROM r2fgc_cluster('edges', 'nodes', 3, seed => 5)";

/// Runs `script`, and returns the rows of its last statement.
async fn run_script(context: &SessionContext, script: &str) -> Result<Vec<String>> {
    let mut batches = Vec::new();
    for statement in script.split_terminator(';') {
        batches = context.sql(statement).await?.collect().await?;
    }
    Ok(format_rows(&batches))
}

async fn register_functions_and_graph(context: SessionContext) -> SessionContext {
    graphcluster_udfs::register(&context).unwrap();
    run_script(&context, GRAPH_SQL).await.unwrap();
    context
}

#[test]
fn matches_session_rows_on_both_runtime_flavors() {
    for mut runtime in [Builder::new_current_thread(), Builder::new_multi_thread()] {
        runtime.build().unwrap().block_on(async {
            let context = register_functions_and_graph(SessionContext::new()).await;
            assert_eq!(
                run_script(&context, FIT_QUERY).await.unwrap(),
                Fixture::new().await.query_rows(FIT_QUERY).await
            );
        });
    }
}

#[tokio::test]
async fn uses_context_object_store() {
    let (context, store) = (register_functions_and_graph(SessionContext::new()).await, Arc::new(InMemory::new()));
    context.register_object_store(&"own://bucket".parse().unwrap(), store.clone());
    let script = "
        COPY edges TO 'own://bucket/edges.parquet';
        CREATE EXTERNAL TABLE stored STORED AS PARQUET LOCATION 'own://bucket/edges.parquet';
        SELECT * FROM r2fgc_cluster('stored', 'nodes', 3, seed => 5, save_model => 'own://bucket/model')";
    assert_eq!(run_script(&context, script).await.unwrap(), run_script(&context, FIT_QUERY).await.unwrap());
    assert!(store.head(&Path::from("model")).await.unwrap().size > 0);
    let predict_query = "SELECT count(*) FROM cluster_predict('own://bucket/model', 'stored', 'nodes')";
    assert_eq!(run_script(&context, predict_query).await.unwrap(), ["120"]);
}

#[tokio::test]
async fn context_memory_pool_limits_training() {
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(100 << 10, 1.0).build_arc().unwrap();
    let context =
        register_functions_and_graph(SessionContext::new_with_config_rt(SessionConfig::new(), runtime.clone())).await;
    let error = run_script(&context, FIT_QUERY).await.unwrap_err();
    assert_contains(&error.to_string(), "the memory limit is 100.0 KiB");
    assert_eq!(ErrorKind::of(&error), ErrorKind::MemoryLimit, "{error}");
    assert!(matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)), "{error}");
    assert_eq!(runtime.memory_pool.reserved(), 0);
}

#[tokio::test]
async fn fit_waits_for_memory_of_other_query() {
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(128 << 20, 1.0).build_arc().unwrap();
    let listener = Arc::new(RecordingListener::default());
    let config = graphcluster_udfs::with_listener(SessionConfig::new(), listener.clone());
    let context = register_functions_and_graph(SessionContext::new_with_config_rt(config, runtime.clone())).await;
    let expected = run_script(&context, FIT_QUERY).await.unwrap();
    let count_waits = || listener.notices.lock().unwrap().iter().filter(|text| text.starts_with("Waiting")).count();

    // The memory runs out while reading in one case, and before training in the other.
    for free_bytes in [1, 1 << 20] {
        let reservation = MemoryConsumer::new("another query").register(&runtime.memory_pool);
        reservation.grow((128 << 20) - free_bytes);
        let initial_count = count_waits();
        tokio::select! {
            result = run_script(&context, FIT_QUERY) => panic!("the fit did not wait: {result:?}"),
            () = wait_until(|| count_waits() > initial_count) => {}
        }
        // The cancelled fit must not block this one.
        let release_memory = async {
            wait_until(|| count_waits() > initial_count + 1).await;
            drop(reservation);
        };
        assert_eq!(tokio::join!(run_script(&context, FIT_QUERY), release_memory).0.unwrap(), expected);
    }
}

#[tokio::test]
async fn distinguishes_k_values_and_named_lateral_arguments() {
    let context = register_functions_and_graph(SessionContext::new()).await;
    let query = "SELECT (SELECT max(cluster_id) FROM graph_cluster('edges', 'nodes', 2)) AS a,
                        (SELECT max(cluster_id) FROM graph_cluster('edges', 'nodes', 3)) AS b";
    assert_eq!(run_script(&context, query).await.unwrap(), ["1 2"]);
    let lateral = "SELECT max(cluster_id) FROM range(1), LATERAL graph_cluster('edges', 'nodes', seed => 7, k => 2)";
    assert_eq!(run_script(&context, lateral).await.unwrap(), ["1"]);
}

#[tokio::test]
async fn resolves_names_in_current_catalogs() {
    let (context, other_context) = (register_functions_and_graph(SessionContext::new()).await, SessionContext::new());
    run_script(&other_context, "CREATE TABLE edges AS SELECT 1 AS src, 2 AS dst").await.unwrap();
    context.register_catalog_list(other_context.state().catalog_list().clone());
    assert_eq!(run_script(&context, "SELECT count(*) FROM normalized_adjacency('edges')").await.unwrap(), ["4"]);
}
