//! The SQL queries that compute [`ReportData`].

use std::collections::HashMap;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, exec_err, plan_err};
use graphcluster_engine::MAX_CLUSTERS;
use graphcluster_engine::options::{OptionValue, Options};
use graphcluster_udfs::internal::{
    KeyColumns, format_number, format_time_mean, get_function_options, unwrap_dictionary,
};

use super::data::{ClusterLink, ClusterSummary, DistinctiveFeature, ExampleNode, PlotPoint, ReportData};
use super::options::list_table_options;
use super::query_result::QueryResult;
use super::sample::NodeSample;
use crate::error::{Error, format_error};
use crate::session::Session;

/// By Cohen's convention, a smaller effect size is negligible.
const MIN_EFFECT_SIZE: f64 = 0.2;
/// The maximum number of distinctive features per cluster.
const MAX_FEATURE_COUNT: usize = 5;
/// The maximum number of columns displayed for a cluster's example nodes.
const MAX_EXAMPLE_COLUMN_COUNT: usize = 3;
/// The maximum `k` of the fit that computes the scatter plot's embedding. Its cluster labels are unused.
const MAX_EMBEDDING_K: usize = 20;

/// Queries the tables `edges`, `clusters` and, if it exists, `features`.
pub async fn query_report_data(session: &Session, user_options: &[(String, OptionValue)]) -> Result<ReportData> {
    let context = session.context();
    for name in ["edges", "clusters"] {
        if !context.table_exist(name)? {
            return plan_err!("the report requires a table named '{name}'. Add --table {name}=PATH.");
        }
    }
    let options = Options::try_new(&list_table_options(), user_options.to_vec()).map_err(Error::from)?;
    let get_plan = async |name: &str| context.table(name).await.map(|frame| frame.into_unoptimized_plan());
    let features = if context.table_exist("features")? { Some(get_plan("features").await?) } else { None };
    let edge_options = get_function_options("cluster_quality");
    if features.is_none()
        && let Some((name, _)) = user_options.iter().find(|(name, _)| edge_options.iter().all(|spec| spec.name != name))
    {
        return plan_err!(
            "option '{name}' applies to feature columns, but there is no table named 'features'. \
             Add --table features=PATH, or remove the option."
        );
    }
    let key_columns = KeyColumns::resolve(get_plan("clusters").await?, features.clone(), &options)?;
    let queries = ReportQueries { session, options, key_columns };

    let mut clusters = queries.query_clusters().await?;
    let indices = ClusterIndices::new(&clusters);
    let mut excluded_columns = Vec::new();
    if let Some(features) = &features {
        queries.add_features(&mut clusters, &indices, features.schema()).await?;
        excluded_columns = list_uninformative_string_columns(&clusters, features.schema());
    }
    queries.add_links(&mut clusters, &indices).await?;
    let plot_points = queries.sample_nodes(&mut clusters, &indices, excluded_columns).await?;
    let is_weighted =
        clusters.iter().flat_map(|cluster| &cluster.links).any(|link| link.weight != link.edge_count as f64);
    Ok(ReportData { clusters, has_features: features.is_some(), is_weighted, plot_points })
}

/// Maps each `cluster_id` to its cluster index.
struct ClusterIndices(HashMap<String, usize>);

impl ClusterIndices {
    fn new(clusters: &[ClusterSummary]) -> Self {
        Self(clusters.iter().map(|cluster| cluster.id.clone()).zip(0..).collect())
    }

    fn get(&self, cluster_id: Option<&str>) -> Option<usize> {
        self.0.get(cluster_id?).copied()
    }

    /// Returns the cluster index of each row of `result`, whose first column is `cluster_id`.
    fn resolve_rows(&self, result: &QueryResult) -> Result<Vec<usize>> {
        let resolve_id = |id: Option<String>| match self.get(id.as_deref()) {
            Some(index) => Ok(index),
            None => exec_err!("'clusters' changed between the report's queries. Write it to a file or table first."),
        };
        result.get_strings(0)?.into_iter().map(resolve_id).collect()
    }
}

struct ReportQueries<'a> {
    session: &'a Session,
    options: Options,
    key_columns: KeyColumns,
}

impl ReportQueries<'_> {
    /// Formats a call with the user options that `function` accepts. `overrides` take precedence over them.
    /// [`OptionValue`] displays as a quoted literal, which prevents SQL injection.
    fn format_call(&self, function: &str, arguments: &str, overrides: &[(&str, OptionValue)]) -> String {
        let specs = get_function_options(function);
        let is_forwarded = |name: &str| {
            specs.iter().any(|spec| spec.name == name) && overrides.iter().all(|(overridden, _)| *overridden != name)
        };
        let forwarded = self.options.iter().filter(|(name, _)| is_forwarded(name));
        let mut options: Vec<_> = forwarded.map(|(name, value)| format!(", {name} => {value}")).collect();
        options.extend(overrides.iter().map(|(name, value)| format!(", {name} => {value}")));
        format!("{function}({arguments}{})", options.concat())
    }

    fn format_edge_call(&self, function: &str) -> String {
        self.format_call(
            function,
            "'edges', 'clusters'",
            &[("id", OptionValue::Text(self.key_columns.node_id.clone()))],
        )
    }

    /// Returns each cluster's id, size and modularity, sorted by descending size.
    async fn query_clusters(&self) -> Result<Vec<ClusterSummary>> {
        let call = self.format_edge_call("cluster_quality");
        let sql = format!("SELECT cluster_id, size, modularity FROM {call} ORDER BY size DESC, cluster_id");
        let result = QueryResult::collect(self.session, &sql).await?;
        if !(1..=MAX_CLUSTERS).contains(&result.row_count()) {
            return exec_err!(
                "a report supports from 1 to {} clusters, but 'clusters' has {}.",
                format_number(MAX_CLUSTERS),
                format_number(result.row_count())
            );
        }
        let rows = result.get_strings(0)?.into_iter().flatten().zip(result.get_floats(1)?).zip(result.get_floats(2)?);
        Ok(rows
            .map(|((id, size), modularity)| ClusterSummary {
                id,
                size: size as usize,
                modularity,
                ..Default::default()
            })
            .collect())
    }

    async fn add_links(&self, clusters: &mut [ClusterSummary], indices: &ClusterIndices) -> Result<()> {
        let call = self.format_edge_call("cluster_links");
        let sql = format!("SELECT cluster_id, other_cluster, edges, weight FROM {call}");
        let result = QueryResult::collect(self.session, &sql).await?;
        let target_ids = result.get_strings(1)?;
        let edge_counts = result.get_floats(2)?;
        let weights = result.get_floats(3)?;
        for (row, index) in indices.resolve_rows(&result)?.into_iter().enumerate() {
            clusters[index].links.push(ClusterLink {
                target: indices.get(target_ids[row].as_deref()),
                edge_count: edge_counts[row] as usize,
                weight: weights[row],
            });
        }
        Ok(())
    }

    /// Sets each cluster's `features` and `example_columns`. `schema` is that of the table `features`.
    async fn add_features(
        &self,
        clusters: &mut [ClusterSummary],
        indices: &ClusterIndices,
        schema: &DFSchema,
    ) -> Result<()> {
        let sql = format!(
            "SELECT cluster_id, feature, value, mean, overall_mean, effect_size FROM {} \
             WHERE rank <= {} AND abs(effect_size) >= {MIN_EFFECT_SIZE} ORDER BY rank",
            self.format_call("cluster_profile", "'features', 'clusters'", &[]),
            4 * MAX_FEATURE_COUNT
        );
        let result = QueryResult::collect(self.session, &sql).await?;
        let names = result.get_strings(1)?;
        let values = result.get_strings(2)?;
        let means = result.get_floats(3)?;
        let overall_means = result.get_floats(4)?;
        let effect_sizes = result.get_floats(5)?;
        for (row, index) in indices.resolve_rows(&result)?.into_iter().enumerate() {
            let cluster = &mut clusters[index];
            let name = names[row].clone().unwrap_or_default();
            // An over-represented category implies that the column's other categories are under-represented.
            let is_redundant = effect_sizes[row] < 0.0 && cluster.features.iter().any(|feature| feature.name == name);
            if is_redundant || cluster.features.len() == MAX_FEATURE_COUNT {
                continue;
            }
            let column_type = schema.field_with_unqualified_name(&name).ok().map(|field| field.data_type().clone());
            let columns = &mut cluster.example_columns;
            if column_type.is_some() && columns.len() < MAX_EXAMPLE_COLUMN_COUNT && !columns.contains(&name) {
                columns.push(name.clone());
            }
            // For dates, even those in a string column, `value` is the formatted mean and not a category.
            let is_date = values[row].is_some() && values[row] == format_time_mean(&DataType::Date64, means[row]);
            let column_type = if is_date { Some(DataType::Date64) } else { column_type };
            let formatted_mean = column_type.as_ref().and_then(|data_type| format_time_mean(data_type, means[row]));
            cluster.features.push(DistinctiveFeature {
                name,
                column_type,
                category: values[row].clone().filter(|value| Some(value) != formatted_mean.as_ref()),
                mean: means[row],
                overall_mean: overall_means[row],
                effect_size: effect_sizes[row],
            });
        }
        Ok(())
    }

    /// Samples nodes, sets each cluster's `examples`, and returns [`ReportData::plot_points`].
    async fn sample_nodes(
        &self,
        clusters: &mut [ClusterSummary],
        indices: &ClusterIndices,
        excluded_columns: Vec<String>,
    ) -> Result<Result<Vec<PlotPoint>, String>> {
        let mut columns: Vec<_> = clusters.iter().flat_map(|cluster| cluster.example_columns.clone()).collect();
        columns.sort();
        columns.dedup();
        let embedding_call = self.format_embedding_call(clusters.len(), excluded_columns);
        let sql = self.format_sample_query(clusters, &columns, Some(&embedding_call));
        // The tables are already validated, so this fails only if they have neither edges nor informative features,
        // or at the memory limit. The report is then rendered without the scatter plot.
        let embedding_result = QueryResult::collect(self.session, &sql).await;
        let embedding_error = embedding_result.as_ref().err().map(format_error);
        let result = match embedding_result {
            Ok(result) => result,
            Err(_) => QueryResult::collect(self.session, &self.format_sample_query(clusters, &columns, None)).await?,
        };
        let sample = NodeSample {
            cluster_indices: indices.resolve_rows(&result)?,
            ids: result.get_strings(1)?.into_iter().flatten().collect(),
            embeddings: result.get_vectors(2)?,
        };
        let values = (0..columns.len()).map(|index| result.get_strings(3 + index)).collect::<Result<Vec<_>>>()?;
        let values_by_column: HashMap<_, _> = columns.into_iter().zip(values).collect();
        for (index, cluster) in clusters.iter_mut().enumerate() {
            let build_example = |row: usize| ExampleNode {
                id: sample.ids[row].clone(),
                values: cluster.example_columns.iter().map(|name| values_by_column[name][row].clone()).collect(),
            };
            cluster.examples = sample.select_example_rows(index).into_iter().map(build_example).collect();
        }
        Ok(match embedding_error {
            Some(message) => Err(message),
            None => Ok(sample.into_plot_points().await?),
        })
    }

    /// Formats a `graph_cluster` call whose `embedding` is the features, without `excluded_columns`, smoothed over
    /// the edges. The call does not read the table `clusters`.
    fn format_embedding_call(&self, cluster_count: usize, mut excluded_columns: Vec<String>) -> String {
        let mut overrides = vec![("embedding", OptionValue::Flag(true))];
        if !excluded_columns.is_empty() {
            if let Some((_, OptionValue::TextList(names))) = self.options.iter().find(|(name, _)| *name == "exclude") {
                excluded_columns.extend_from_slice(names);
            }
            overrides.push(("exclude", OptionValue::TextList(excluded_columns)));
        }
        // An edge endpoint that is missing from `features` may still be assigned to a cluster.
        if !self.options.iter().any(|option| option == ("unknown_nodes", &OptionValue::Text("drop".into()))) {
            overrides.push(("unknown_nodes", OptionValue::Text("keep".into())));
        }
        let features = match self.key_columns.feature_node_id {
            Some(_) => "'features'",
            None => {
                overrides.push(("id", OptionValue::Null));
                "NULL"
            }
        };
        let k = cluster_count.clamp(2, MAX_EMBEDDING_K);
        self.format_call("graph_cluster", &format!("'edges', {features}, {k}"), &overrides)
    }

    /// Formats a query for a systematic sample of each cluster, in node id order. It returns `cluster_id`, `node_id`,
    /// the embedding (NULL without `embedding_call`) and `columns`.
    fn format_sample_query(
        &self,
        clusters: &[ClusterSummary],
        columns: &[String],
        embedding_call: Option<&str>,
    ) -> String {
        let node_id = quote_identifier(&self.key_columns.node_id);
        let cluster_id = quote_identifier(&self.key_columns.cluster_id);
        let node_count: usize = clusters.iter().map(|cluster| cluster.size).sum();
        let min_size = NodeSample::compute_min_size_per_cluster(clusters.len());
        let sample_size = format!("greatest({min_size}, size * {} / {node_count})", NodeSample::TARGET_SIZE);
        let format_join_condition = |id: &str| match self.key_columns.has_binary_ids {
            true => format!("{id} = s.node_id"),
            false => format!("TRY_CAST({id} AS VARCHAR) = CAST(s.node_id AS VARCHAR)"),
        };
        let (embedding, mut joins) = match embedding_call {
            Some(call) => ("e.embedding", format!("LEFT JOIN {call} e ON {}", format_join_condition("e.node_id"))),
            None => ("NULL", String::new()),
        };
        if let (Some(id), [_, ..]) = (&self.key_columns.feature_node_id, columns) {
            let condition = format_join_condition(&format!("f.{}", quote_identifier(id)));
            joins += &format!(" LEFT JOIN features f ON {condition}");
        }
        let values: String = columns
            .iter()
            .enumerate()
            .map(|(index, name)| format!(", f.{} AS value_{index}", quote_identifier(name)))
            .collect();
        format!(
            "WITH numbered AS (
                 SELECT {node_id} AS node_id, {cluster_id} AS cluster_id,
                        CAST(row_number() OVER (PARTITION BY {cluster_id} ORDER BY {node_id}) AS BIGINT) AS node_rank,
                        count(*) OVER (PARTITION BY {cluster_id}) AS size
                 FROM clusters WHERE {cluster_id} IS NOT NULL),
             sample AS (SELECT * FROM numbered WHERE node_rank * {sample_size} % size < {sample_size})
             SELECT s.cluster_id, s.node_id, {embedding}{values} FROM sample s {joins} ORDER BY s.node_id"
        )
    }
}

/// Returns the string columns that are distinctive in no cluster. In the scatter plot, such a column would split
/// every cluster into one group per category.
fn list_uninformative_string_columns(clusters: &[ClusterSummary], schema: &DFSchema) -> Vec<String> {
    let is_distinctive =
        |name: &str| clusters.iter().flat_map(|cluster| &cluster.features).any(|feature| feature.name == name);
    let string_fields = schema.fields().iter().filter(|field| unwrap_dictionary(field.data_type()).is_string());
    string_fields.map(|field| field.name()).filter(|name| !is_distinctive(name)).cloned().collect()
}

fn quote_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
