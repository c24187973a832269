//! Resolves the address of a source or sink to a table.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use datafusion::common::{Result, plan_err};

use crate::error::wrap_io_error;
use crate::formats::format::FileFormat;
use crate::formats::writer::OutputFormat;
use crate::pipeline::config::params::Params;
use crate::pipeline::config::pipeline::Pipeline;
use crate::pipeline::config::spec::{CatalogType, TableAddress, TableFormat};
use crate::redaction::register_secret_setting;
use crate::storage::Location;
use crate::table::{CatalogConfig, FileTable, Table, TableOpener, open_delta_table, open_iceberg_table};

pub struct ResolvedTable {
    pub table: Box<dyn Table>,
    /// The path, URL or `catalog:table`, for messages and the history.
    pub label: String,
    /// The canonical URL or `catalog:table`. Equal for all paths that refer to one table.
    pub identity: String,
    pub is_single_file: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum TableRole {
    Source,
    Sink,
}

#[derive(Clone, Copy)]
pub struct TableResolver<'a> {
    pub pipeline: &'a Pipeline,
    pub params: &'a Params,
    pub opener: &'a Arc<TableOpener>,
}

impl TableResolver<'_> {
    pub fn resolve_table(&self, address: TableAddress, role: TableRole) -> Result<ResolvedTable> {
        let registry = self.opener.registry();
        if let Some((catalog, table_name)) = address.catalog.zip(address.table) {
            let table_name = self.params.expand_template(table_name)?;
            let label = format!("{catalog}:{table_name}");
            let table = open_iceberg_table(self.resolve_catalog(catalog)?, &table_name, registry)?;
            return Ok(ResolvedTable { table, identity: label.clone(), label, is_single_file: false });
        }
        let path = address.path.map(|path| self.params.expand_template(path)).transpose()?.unwrap_or_default();
        validate_path(&path)?;
        let location = Location::parse(path.as_ref(), &self.pipeline.base_directory)?;
        let (label, identity) = (location.to_string(), location.to_url()?.into());
        let declared_format = match address.format {
            Some(TableFormat::Delta | TableFormat::Iceberg) => {
                let table = open_delta_table(&location, registry);
                let table = table.map_err(|error| wrap_io_error("open", &label, error))?;
                return Ok(ResolvedTable { table, label, identity, is_single_file: false });
            }
            Some(TableFormat::Parquet) => Some(FileFormat::Parquet),
            Some(TableFormat::Csv) => Some(FileFormat::Csv),
            Some(TableFormat::Tsv) => Some(FileFormat::Tsv),
            Some(TableFormat::Json | TableFormat::Jsonl) => Some(FileFormat::Json),
            Some(TableFormat::Arrow) => Some(FileFormat::Arrow),
            None => None,
        };
        let is_single_file = !path.ends_with('/') && Path::new(&path).extension().is_some();
        // A source without a declared format infers it from its files when it is read.
        let mut format = declared_format;
        let is_xlsx = declared_format.is_none() && OutputFormat::from_path(path.as_ref()) == Some(OutputFormat::Xlsx);
        if role == TableRole::Sink && is_single_file && !is_xlsx {
            let extension_format = FileFormat::from_path(path.as_ref());
            format = declared_format.or(extension_format);
            if extension_format.is_none() || extension_format != format {
                return plan_err!(
                    "the path of a file must end in {}. The path of a directory must end in /",
                    format.map_or(FileFormat::EXTENSIONS, FileFormat::extension)
                );
            }
        }
        let table = Box::new(FileTable { opener: Arc::clone(self.opener), location, format, is_single_file });
        Ok(ResolvedTable { table, label, identity, is_single_file })
    }

    fn resolve_catalog(&self, name: &str) -> Result<CatalogConfig> {
        let catalog = &self.pipeline.spec.catalogs[name];
        let templates = catalog.properties.iter().map(|(key, template)| (key.as_str(), template));
        let warehouse = catalog.warehouse.as_ref().map(|template| ("warehouse", template));
        let mut properties = HashMap::new();
        for (key, template) in templates.chain([("uri", &catalog.uri)]).chain(warehouse) {
            let value = self.params.expand_template(template)?;
            register_secret_setting(key, &value);
            properties.insert(key.to_owned(), value);
        }
        let (is_rest, base_directory) = (catalog.catalog_type == CatalogType::Rest, &self.pipeline.base_directory);
        let uri = &properties["uri"];
        let sqlite_path =
            uri.strip_prefix("sqlite:").map(|path| base_directory.join(path.strip_prefix("//").unwrap_or(path)));
        let schemes = if is_rest { ["https://", "http://"] } else { ["sqlite:", "postgres"] };
        if !schemes.iter().any(|scheme| uri.starts_with(scheme)) {
            return plan_err!("the uri of catalog '{name}' must start with {}", schemes.join(" or "));
        }
        if let Some(warehouse) = properties.get_mut("warehouse").filter(|_| !is_rest) {
            // Iceberg stores absolute paths without percent-encoding.
            let url = Location::parse(warehouse.as_ref(), base_directory)?.to_url()?;
            *warehouse = match url.to_file_path() {
                Ok(path) if url.scheme() == "file" => format!("file://{}", path.display()),
                _ => warehouse.trim_end_matches('/').to_owned(),
            };
        }
        Ok(CatalogConfig { name: name.to_owned(), is_rest, properties, sqlite_path })
    }
}

/// Rejects typos that would otherwise be accepted as relative paths.
fn validate_path(path: &str) -> Result<()> {
    if path.is_empty() {
        plan_err!("the path is empty")
    } else if path.starts_with("~/") {
        plan_err!("~ is not expanded in a path. Write ${{env:HOME}}")
    } else if path.split('/').next().is_some_and(|scheme| scheme.ends_with(':')) && !path.contains("://") {
        plan_err!("a URL requires two slashes after its scheme, as in s3://bucket/path")
    } else {
        Ok(())
    }
}
