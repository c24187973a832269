//! Opens a source as the table that steps query.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::{DFSchema, Result, plan_datafusion_err, plan_err};
use datafusion::datasource::empty::EmptyTable;
use datafusion::logical_expr::ExprSchemable;
use datafusion::prelude::{SessionContext, cast, ident};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use graphcluster_udfs::internal::format_list;

use super::resolver::{TableResolver, TableRole};
use super::sinks::ResolvedSink;
use crate::error::wrap_io_error;
use crate::pipeline::config::spec::{SourceSpec, TableFormat};
use crate::pipeline::history::record::InputRecord;
use crate::table::{SnapshotRequest, TableLookup, TableVersion};

pub struct OpenedSource {
    pub provider: Arc<dyn TableProvider>,
    pub record: InputRecord,
    /// The table's canonical URL or `catalog:table`.
    pub identity: String,
    /// Changes whenever a writer other than this pipeline changes the table. Empty if none has.
    pub external_version: String,
}

pub async fn open_source(
    name: &str,
    spec: &SourceSpec,
    resolver: TableResolver<'_>,
    sinks: &[ResolvedSink<'_>],
    context: &SessionContext,
) -> Result<OpenedSource> {
    let declared_fields = parse_declared_fields(spec, context)?;
    let mut address = spec.get_address();
    let mut resolved = resolver.resolve_table(address, TableRole::Source)?;
    let writing_sink = sinks.iter().find(|sink| sink.target.identity == resolved.identity);
    if writing_sink.is_some_and(|sink| sink.spec.format == Some(TableFormat::Delta)) && address.format.is_none() {
        // Before its first commit, a Delta table may have data files that would be read as plain Parquet.
        address.format = Some(TableFormat::Delta);
        resolved = resolver.resolve_table(address, TableRole::Source)?;
    }
    let is_overwritten_file = writing_sink.is_some_and(|sink| sink.target.is_single_file);
    if is_overwritten_file && !spec.optional {
        return plan_err!(
            "a sink would overwrite this file. If it is the pipeline's previous output, set optional: true"
        );
    }
    let table_version = parse_table_version(spec, resolver)?;
    let request = SnapshotRequest {
        identity: resolved.identity.clone(),
        version: table_version,
        format: address.format.map(|format| format!("{format:?}")),
    };
    let read_table = async {
        match resolver.opener.read_once(request, resolver.opener.read_table(&*resolved.table, table_version)).await? {
            TableLookup::Missing(reason) if spec.optional && declared_fields.is_empty() => {
                plan_err!("{reason}. Set the source's schema, so that it can be read as an empty table")
            }
            TableLookup::Missing(_) if spec.optional => Ok(None),
            lookup => {
                let mut snapshot = lookup.into_snapshot()?;
                if !spec.optional && is_table_empty(&snapshot.provider, context).await? {
                    return plan_err!("the source is empty. Set optional: true to allow this");
                }
                snapshot.provider = cast_declared_columns(snapshot.provider, &declared_fields, context)?;
                Ok(Some(snapshot))
            }
        }
    };
    let snapshot = read_table.await.map_err(|error| wrap_io_error("read", &resolved.label, error))?;
    let version = snapshot.as_ref().map(|snapshot| snapshot.version.clone());
    Ok(OpenedSource {
        provider: match &snapshot {
            Some(snapshot) => Arc::clone(&snapshot.provider),
            None => Arc::new(EmptyTable::new(Arc::new(Schema::new(declared_fields)))),
        },
        record: InputRecord { name: name.to_owned(), location: resolved.label, version },
        identity: resolved.identity,
        external_version: match snapshot {
            Some(snapshot) if !is_overwritten_file => snapshot.external_version,
            _ => String::new(),
        },
    })
}

fn parse_table_version(spec: &SourceSpec, resolver: TableResolver) -> Result<TableVersion> {
    match (&spec.version, &spec.as_of) {
        (Some(version), _) => {
            let text = resolver.params.expand_template(version)?;
            let id = text.parse().map_err(|_| plan_datafusion_err!("version must be an integer, but is '{text}'"))?;
            Ok(TableVersion::Id(id))
        }
        (_, Some(as_of)) => {
            let text = resolver.params.expand_template(as_of)?;
            resolver.pipeline.calendar().parse_timestamp(&text).map(TableVersion::AsOf)
        }
        _ => Ok(TableVersion::Latest),
    }
}

async fn is_table_empty(table: &Arc<dyn TableProvider>, context: &SessionContext) -> Result<bool> {
    Ok(context.read_table(Arc::clone(table))?.limit(0, Some(1))?.count().await? == 0)
}

/// Parses the source's `schema` key.
fn parse_declared_fields(spec: &SourceSpec, context: &SessionContext) -> Result<Vec<Field>> {
    let parse_type = |type_name: &str| -> Result<DataType> {
        let type_name = if type_name.eq_ignore_ascii_case("long") { "bigint" } else { type_name };
        let mut parser = Parser::new(&GenericDialect).try_with_sql(type_name)?;
        let sql_type = parser.parse_data_type()?;
        parser.expect_token(&Token::EOF)?;
        let empty_schema = DFSchema::empty();
        context.parse_sql_expr(&format!("CAST(NULL AS {sql_type})"), &empty_schema)?.get_type(&empty_schema)
    };
    let parse_field = |(name, type_name): (&String, &String)| match parse_type(type_name) {
        Ok(data_type) => Ok(Field::new(name, data_type, true)),
        Err(_) => plan_err!("column {name} has the unknown SQL type '{type_name}'. Try string, bigint, double or date"),
    };
    spec.schema.iter().map(parse_field).collect()
}

fn cast_declared_columns(
    table: Arc<dyn TableProvider>,
    declared_fields: &[Field],
    context: &SessionContext,
) -> Result<Arc<dyn TableProvider>> {
    let schema = table.schema();
    if let Some(missing) = declared_fields.iter().find(|field| schema.index_of(field.name()).is_err()) {
        let column_names = format_list(schema.fields().iter().map(|field| field.name()));
        return plan_err!("schema declares column {}, but the table's columns are {column_names}", missing.name());
    }
    // All string types are equivalent in SQL, so they need no cast.
    let find_cast_type = |field: &Field| {
        let actual = field.data_type();
        let declared = declared_fields.iter().find(|declared| declared.name() == field.name())?.data_type();
        (actual != declared && !(actual.is_string() && declared.is_string())).then(|| declared.clone())
    };
    if schema.fields().iter().all(|field| find_cast_type(field).is_none()) {
        return Ok(table);
    }
    let columns = schema.fields().iter().map(|field| match find_cast_type(field) {
        Some(data_type) => cast(ident(field.name()), data_type).alias(field.name()),
        None => ident(field.name()),
    });
    Ok(context.read_table(table)?.select(columns.collect::<Vec<_>>())?.into_view())
}
