//! Measures the engine's accuracy and speed on labeled graphs, without DataFusion.
//!
//! ```text
//! cargo run --release -p graphcluster-engine --example benchmark -- data/cora data/acm \
//!     --methods r2fgc_cluster --seeds 0,1,2 --option epochs=50 --config postprocessing.is_enabled=false
//! ```

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type, UInt8Type};
use arrow_array::{Array, ArrayRef, RecordBatch};
use clap::Parser;
use graphcluster_engine::metrics::ContingencyTable;
use graphcluster_engine::options::{OptionValue, Options};
use graphcluster_engine::{
    Clustering, ColumnRole, Config, EdgeBlock, Estimator, FeatureColumn, FeatureTable, FitInputs, Graph, METHODS,
    Notice, Observer, VectorBlock,
};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::Value;
use xxhash_rust::xxh3::Xxh3;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Prints the accuracy, NMI, result hash and phase times of each data set, method and seed.
#[derive(Parser)]
struct Arguments {
    /// Directories with edges.parquet (src, dst and optionally weight), features.parquet (node_id and any number of
    /// list, numeric or string columns) and labels.parquet (node_id, label). Ids are integers.
    #[arg(required = true)]
    datasets: Vec<PathBuf>,
    /// The methods to run [default: all].
    #[arg(long, value_delimiter = ',')]
    methods: Vec<String>,
    #[arg(long, value_delimiter = ',', default_value = "0")]
    seeds: Vec<i64>,
    /// Omits k, which otherwise is the number of distinct labels.
    #[arg(long)]
    select_k: bool,
    /// An option of the methods, as NAME=VALUE.
    #[arg(long = "option", value_parser = parse_assignment)]
    options: Vec<(String, Value)>,
    /// A field of the engine's `Config`, as STAGE.FIELD=JSON.
    #[arg(long = "config", value_parser = parse_assignment)]
    config_overrides: Vec<(String, Value)>,
    /// Prints notices to standard error.
    #[arg(long)]
    verbose: bool,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let Some(name) = arguments.methods.iter().find(|name| METHODS.iter().all(|method| method.name() != *name)) {
        return Err(format!("unknown method '{name}'").into());
    }
    let is_selected = |name: &str| arguments.methods.is_empty() || arguments.methods.iter().any(|other| other == name);
    let config = build_config(&arguments.config_overrides)?;
    for directory in &arguments.datasets {
        let dataset = LabeledGraph::load(directory)?;
        let dataset_name = directory.file_name().unwrap_or_default().display();
        let k = (!arguments.select_k).then(|| BTreeSet::from_iter(dataset.labels.iter().flatten()).len());
        for &method in METHODS.iter().filter(|method| is_selected(method.name())) {
            for &seed in &arguments.seeds {
                let values = arguments.options.iter().map(|(name, value)| (name.clone(), to_option_value(value)));
                let options =
                    Options::try_new(&method.options(), values.chain([("seed".into(), OptionValue::Integer(seed))]))?;
                let estimator = Estimator { method, k, options, config: config.clone() };
                println!(
                    "{dataset_name} {} seed={seed} {}",
                    method.name(),
                    run_fit(&estimator, &dataset, arguments.verbose)?
                );
            }
        }
    }
    Ok(())
}

/// Parses NAME=VALUE. A value that is not JSON is a string.
fn parse_assignment(text: &str) -> std::result::Result<(String, Value), String> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}

fn to_option_value(value: &Value) -> OptionValue {
    (value.as_bool().map(OptionValue::Flag))
        .or(value.as_i64().map(OptionValue::Integer))
        .or(value.as_f64().map(OptionValue::Number))
        .unwrap_or_else(|| OptionValue::Text(value.as_str().map_or_else(|| value.to_string(), str::to_owned)))
}

fn build_config(overrides: &[(String, Value)]) -> Result<Config> {
    let mut config = serde_json::to_value(Config::default())?;
    for (path, value) in overrides {
        let field = config.pointer_mut(&format!("/{}", path.replace('.', "/")));
        *field.ok_or_else(|| format!("unknown config field '{path}'"))? = value.clone();
    }
    Ok(serde_json::from_value(config)?)
}

/// Returns the measurements as `name=value` pairs. Times are in seconds.
fn run_fit(estimator: &Estimator, dataset: &LabeledGraph, is_verbose: bool) -> Result<String> {
    let (inputs, timer) = (dataset.inputs.clone(), PhaseTimer { phases: Mutex::default(), is_verbose });
    let start = Instant::now();
    let clustering = estimator.fit(inputs, &timer)?;
    let total_seconds = start.elapsed().as_secs_f64();
    let pairs = dataset.labels.iter().zip(&clustering.cluster_ids);
    let table = ContingencyTable::from_counts(pairs.filter_map(|(label, &id)| Some(((*label)?, id as usize, 1))));
    Ok(format!(
        "k={} accuracy={:.2} nmi={:.2} hash={:016x} total={total_seconds:.2} {}",
        BTreeSet::from_iter(&clustering.cluster_ids).len(),
        100.0 * table.compute_accuracy()?,
        100.0 * table.compute_nmi(),
        hash_clustering(&clustering),
        timer.phases.into_inner()?.join(" ")
    ))
}

/// Covers every bit of the cluster ids, the confidence and the optional outputs.
fn hash_clustering(clustering: &Clustering) -> u64 {
    let mut hasher = Xxh3::new();
    hasher.update(bytemuck::cast_slice(&clustering.cluster_ids));
    hasher.update(bytemuck::cast_slice(&clustering.confidence));
    for matrix in clustering.probabilities.iter().chain(&clustering.embedding) {
        hasher.update(bytemuck::cast_slice(&matrix.values));
    }
    hasher.digest()
}

struct PhaseTimer {
    phases: Mutex<Vec<String>>,
    is_verbose: bool,
}

impl Observer for PhaseTimer {
    fn phase_finished(&self, phase: &'static str, elapsed: Duration) {
        let entry = format!("{}={:.2}", phase.replace([' ', '-'], "_"), elapsed.as_secs_f64());
        self.phases.lock().expect("no thread panics with the lock").push(entry);
    }

    fn notice(&self, notice: &Notice) {
        if self.is_verbose {
            eprintln!("{notice}");
        }
    }
}

struct LabeledGraph {
    inputs: FitInputs,
    /// By node index. `None` for an unlabeled node.
    labels: Vec<Option<usize>>,
}

impl LabeledGraph {
    /// Node indices follow the order of the ids, as they do in SQL.
    fn load(directory: &Path) -> Result<Self> {
        let read_table = |name: &str| ParquetTable::read(&directory.join(name));
        let (nodes, edges) = (read_table("features.parquet")?, read_table("edges.parquet")?);
        let ids = nodes.read_numbers("node_id")?;
        let mut node_rows = Vec::from_iter(0..ids.len() as u32);
        node_rows.sort_by(|&a, &b| ids[a as usize].total_cmp(&ids[b as usize]));
        let index_by_id: HashMap<i64, u32> = node_rows.iter().map(|&row| ids[row as usize] as i64).zip(0..).collect();
        let read_indices = |table: &ParquetTable, name: &str| -> Result<Vec<u32>> {
            let get_index =
                |id: f64| Ok(*index_by_id.get(&(id as i64)).ok_or_else(|| format!("unknown {name} {id}"))?);
            table.read_numbers(name)?.into_iter().map(get_index).collect()
        };

        let weights = edges.column_names.iter().find(|name| *name == "weight").map(|name| edges.read_numbers(name));
        let weight = weights.transpose()?.map(|weights| weights.into_iter().map(|weight| weight as f32).collect());
        let edges = EdgeBlock { src: read_indices(&edges, "src")?, dst: read_indices(&edges, "dst")?, weight };
        let feature_names = nodes.column_names.iter().filter(|name| *name != "node_id");
        let (columns, roles) =
            feature_names.map(|name| nodes.read_feature(name)).collect::<Result<(Vec<_>, Vec<_>)>>()?;

        let (label_table, mut labels) = (read_table("labels.parquet")?, vec![None; ids.len()]);
        for (node, label) in read_indices(&label_table, "node_id")?.into_iter().zip(label_table.read_numbers("label")?)
        {
            labels[node as usize] = (label >= 0.0).then_some(label as usize);
        }
        let features = FeatureTable::new(columns, node_rows).with_roles(roles);
        Ok(Self { inputs: FitInputs::new(Graph::from_edges(ids.len(), &[edges]), features), labels })
    }
}

struct ParquetTable {
    column_names: Vec<String>,
    batches: Vec<RecordBatch>,
}

impl ParquetTable {
    fn read(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(|error| format!("failed to open {}: {error}", path.display()))?;
        let builder = ParquetRecordBatchReaderBuilder::try_new(file)?;
        let column_names = builder.schema().fields().iter().map(|field| field.name().clone()).collect();
        Ok(Self { column_names, batches: builder.build()?.collect::<std::result::Result<_, _>>()? })
    }

    fn get_chunks(&self, name: &str) -> Result<Vec<&ArrayRef>> {
        self.batches
            .iter()
            .map(|batch| Ok(batch.column_by_name(name).ok_or_else(|| format!("no column '{name}'"))?))
            .collect()
    }

    fn read_numbers(&self, name: &str) -> Result<Vec<f64>> {
        Ok(self.get_chunks(name)?.into_iter().map(to_numbers).collect::<Result<Vec<_>>>()?.concat())
    }

    /// A list becomes a vector, and a string a category. Lists have one length and are not null.
    fn read_feature(&self, name: &str) -> Result<(FeatureColumn, ColumnRole)> {
        let chunks = self.get_chunks(name)?;
        let strings: Option<Vec<_>> = chunks.iter().map(|chunk| to_strings(chunk)).collect();
        let role = ColumnRole { weight: 1.0, is_category: strings.is_some() };
        if let Some(strings) = strings {
            let rows = Vec::from_iter(strings.into_iter().flatten());
            let categories = BTreeSet::from_iter(rows.iter().flatten());
            let one_hot =
                rows.iter().flat_map(|row| categories.iter().map(|&&category| f32::from(*row == Some(category))));
            let blocks = vec![VectorBlock::from_dense(categories.len(), &Vec::from_iter(one_hot))];
            return Ok((FeatureColumn::Vector { dimension: categories.len(), blocks }, role));
        }
        let Some(elements) = chunks.iter().map(|chunk| get_list_elements(chunk)).collect::<Option<Vec<_>>>() else {
            return Ok((FeatureColumn::Scalar(self.read_numbers(name)?), role));
        };
        let dimension = elements[0].len() / chunks[0].len();
        let blocks = elements.into_iter().map(|elements| {
            let values = Vec::from_iter(to_numbers(elements)?.into_iter().map(|value| value as f32));
            Ok(VectorBlock::from_dense(dimension, &values))
        });
        Ok((FeatureColumn::Vector { dimension, blocks: blocks.collect::<Result<_>>()? }, role))
    }
}

fn get_list_elements(array: &ArrayRef) -> Option<&ArrayRef> {
    array.as_fixed_size_list_opt().map(|list| list.values()).or(array.as_list_opt::<i32>().map(|list| list.values()))
}

fn to_strings(array: &ArrayRef) -> Option<Vec<Option<&str>>> {
    array.as_string_opt::<i32>().map(Vec::from_iter).or_else(|| array.as_string_opt::<i64>().map(Vec::from_iter))
}

/// Null becomes NaN.
fn to_numbers(array: &ArrayRef) -> Result<Vec<f64>> {
    macro_rules! convert_any_of {
        ($($type:ty),+) => {$(
            if let Some(array) = array.as_primitive_opt::<$type>() {
                return Ok(array.iter().map(|value| value.map_or(f64::NAN, |value| value as f64)).collect());
            }
        )+};
    }
    convert_any_of!(Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type, UInt8Type);
    let flags = array.as_boolean_opt().ok_or_else(|| format!("unsupported column type {}", array.data_type()))?;
    Ok(flags.iter().map(|flag| flag.map_or(f64::NAN, f64::from)).collect())
}
