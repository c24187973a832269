//! Renders [`ReportData`] with `template.html`, which HTML-escapes every variable.

use datafusion::common::Result;
use graphcluster_udfs::internal::format_number;
use minijinja::{Environment, UndefinedBehavior, Value, context};

use super::data::{ClusterLink, ClusterSummary, DistinctiveFeature, ReportData};
use super::format::{abbreviate_text, format_percent};
use super::scatter_plot::build_plot_context;
use crate::error::{Error, ErrorKind};

/// Only this many of the largest clusters get a card.
const MAX_CARD_COUNT: usize = 200;
/// The maximum number of rows in the link matrix and in the table of linked pairs.
const MAX_LINK_ROW_COUNT: usize = 12;
/// The number of `.color-N` classes in `style.css`.
const COLOR_COUNT: usize = 12;

pub fn render_html(title: &str, data: &ReportData) -> Result<String> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.add_filter("format_number", format_number);
    environment.add_filter("format_percent", format_percent);
    let context = ContextBuilder::new(data).build_page(title);
    let html = environment
        .add_template("style.css", include_str!("style.css"))
        .and_then(|()| environment.render_named_str("template.html", include_str!("template.html"), context));
    html.map_err(|error| {
        Error::caused_by(ErrorKind::Internal, "internal error: cannot render the report", error).into()
    })
}

/// Builds the template variables. Every `index`, `source` and `target` is a cluster index.
struct ContextBuilder<'a> {
    data: &'a ReportData,
    clusters: &'a [ClusterSummary],
    node_count: usize,
    /// The sum of weighted degrees of each cluster.
    volumes: Vec<f64>,
}

/// The link between two different clusters, with `source < target`.
struct LinkedPair<'a> {
    source: usize,
    target: usize,
    link: &'a ClusterLink,
}

impl<'a> ContextBuilder<'a> {
    fn new(data: &'a ReportData) -> Self {
        let clusters = &data.clusters[..];
        let volumes = clusters
            .iter()
            .enumerate()
            .map(|(index, cluster)| cluster.links.iter().map(|link| link.compute_volume(index)).sum())
            .collect();
        Self { data, clusters, node_count: clusters.iter().map(|cluster| cluster.size).sum(), volumes }
    }

    fn build_page(&self, title: &str) -> Value {
        let indices = 0..self.clusters.len();
        let labels = indices.clone().map(|index| self.build_label(index));
        let plot_points = self.data.plot_points.as_ref().ok().filter(|points| !points.is_empty());
        context! {
            title => title,
            version => env!("CARGO_PKG_VERSION"),
            node_count => self.node_count,
            has_features => self.data.has_features,
            is_weighted => self.data.is_weighted,
            quality => self.build_quality(),
            clusters => Vec::from_iter(indices.clone().map(|index| self.build_overview_row(index))),
            cards => Vec::from_iter(indices.take(MAX_CARD_COUNT).map(|index| self.build_card(index))),
            link_matrix => self.build_link_matrix(),
            linked_pairs => self.build_linked_pairs(),
            plot => plot_points.map(|points| build_plot_context(points, labels)),
            plot_error => self.data.plot_points.as_ref().err().cloned(),
        }
    }

    /// Returns the fraction of the volume of `source` that links to `target`, or `None` if that volume is 0.
    fn compute_link_fraction(&self, source: usize, target: usize) -> Option<f64> {
        let link = self.clusters[source].links.iter().find(|link| link.target == Some(target));
        let link_volume = link.map_or(0.0, |link| link.compute_volume(source));
        (self.volumes[source] > 0.0).then(|| link_volume / self.volumes[source])
    }

    /// Builds the quality metrics of the edges with an endpoint in a cluster, or `None` if there is no such edge.
    fn build_quality(&self) -> Option<Value> {
        let mut edge_count = 0;
        let mut internal_volume = 0.0;
        let mut total_volume = self.volumes.iter().sum::<f64>();
        for (index, cluster) in self.clusters.iter().enumerate() {
            let links = cluster.links.iter();
            // Both clusters list an edge between them, so count it only for the higher index.
            edge_count +=
                links.clone().filter(|link| link.target <= Some(index)).map(|link| link.edge_count).sum::<usize>();
            internal_volume += self.compute_link_fraction(index, index).unwrap_or(0.0) * self.volumes[index];
            total_volume += links.filter(|link| link.target.is_none()).map(|link| link.weight).sum::<f64>();
        }
        let internal_fraction = internal_volume / total_volume;
        let expected_fraction: f64 = self.volumes.iter().map(|volume| (volume / total_volume).powi(2)).sum();
        let modularity: f64 = self.clusters.iter().map(|cluster| cluster.modularity).sum();
        // Modularity is at most 1 - expected_fraction, which penalizes a small number of well-separated clusters.
        // Assortativity is normalized by that bound.
        let assortativity = match expected_fraction < 1.0 {
            true => (internal_fraction - expected_fraction) / (1.0 - expected_fraction),
            false => 0.0,
        };
        (edge_count > 0).then(|| {
            context! { edge_count, internal_fraction, expected_fraction, modularity, assortativity }
        })
    }

    /// Builds the name, color and anchor that identify a cluster throughout the page.
    fn build_label(&self, index: usize) -> Value {
        let is_integer = self.clusters[index].id.parse::<i128>().is_ok();
        let id = abbreviate_text(&self.clusters[index].id);
        let name = if is_integer { format!("Cluster {id}") } else { id.clone() };
        context! { index, id, name, color_index => index % COLOR_COUNT, has_card => index < MAX_CARD_COUNT }
    }

    fn build_overview_row(&self, index: usize) -> Value {
        let cluster = &self.clusters[index];
        let features = cluster.features.iter().take(if index < MAX_CARD_COUNT { 3 } else { 1 });
        context! {
            label => self.build_label(index),
            size => cluster.size,
            node_fraction => cluster.size as f64 / self.node_count as f64,
            internal_fraction => self.compute_link_fraction(index, index),
            feature_summaries => Vec::from_iter(features.map(DistinctiveFeature::format_summary)),
        }
    }

    fn build_card(&self, index: usize) -> Value {
        let cluster = &self.clusters[index];
        let features = cluster.features.iter().map(|feature| {
            let [mean, overall_mean] = feature.format_means();
            context! { name => feature.format_name(), mean, overall_mean, effect_size => feature.effect_size }
        });
        let examples = cluster.examples.iter().map(|node| {
            let values = node.values.iter().map(|value| value.as_deref().map(abbreviate_text));
            context! { id => abbreviate_text(&node.id), values => Vec::from_iter(values) }
        });
        // Unlike `max_by`, `min_by` returns the first of equal elements.
        let strongest_link = cluster
            .links
            .iter()
            .filter(|link| link.target.is_some_and(|target| target != index))
            .min_by(|a, b| b.weight.total_cmp(&a.weight))
            .and_then(|link| link.target)
            .map(|target| {
                context! { label => self.build_label(target), fraction => self.compute_link_fraction(index, target) }
            });
        context! {
            features => Vec::from_iter(features),
            example_columns => Vec::from_iter(cluster.example_columns.iter().map(|name| abbreviate_text(name))),
            examples => Vec::from_iter(examples),
            strongest_link => strongest_link,
        }
    }

    /// Builds the matrix of link fractions between the largest clusters.
    fn build_link_matrix(&self) -> Vec<Value> {
        let size = self.clusters.len().min(MAX_LINK_ROW_COUNT);
        let build_row = |source| {
            let fractions = (0..size).map(|target| self.compute_link_fraction(source, target));
            context! { label => self.build_label(source), fractions => Vec::from_iter(fractions) }
        };
        (0..size).map(build_row).collect()
    }

    /// Builds the pairs of clusters with the highest total edge weight between them.
    fn build_linked_pairs(&self) -> Vec<Value> {
        let mut pairs = Vec::new();
        for (source, cluster) in self.clusters.iter().enumerate() {
            pairs.extend(cluster.links.iter().filter_map(|link| {
                Some(LinkedPair { source, target: link.target.filter(|&target| target > source)?, link })
            }));
        }
        pairs.sort_by(|a, b| b.link.weight.total_cmp(&a.link.weight));
        pairs.truncate(self.clusters.len().clamp(4, MAX_LINK_ROW_COUNT));
        let max_weight = pairs.first().map_or(1.0, |pair| pair.link.weight);
        let build_row = |pair: &LinkedPair| {
            context! {
                source => self.build_label(pair.source),
                target => self.build_label(pair.target),
                edge_count => pair.link.edge_count,
                relative_weight => pair.link.weight / max_weight,
            }
        };
        pairs.iter().map(build_row).collect()
    }
}
