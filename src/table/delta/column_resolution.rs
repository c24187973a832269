//! Resolves a Delta table's columns in each of its data files: by field id under column mapping mode `id`, and
//! otherwise by name in any letter case. `deltalake` matches exact names only, and reads any other column as NULL.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayData, make_array};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_expr_adapter::{PhysicalExprAdapter, PhysicalExprAdapterFactory};

use crate::table::schema::get_children;

#[derive(Debug)]
pub struct ColumnResolver {
    /// Casts columns and fills in missing ones, by exact name.
    pub inner: Arc<dyn PhysicalExprAdapterFactory>,
    pub uses_field_ids: bool,
}

impl PhysicalExprAdapterFactory for ColumnResolver {
    fn create(&self, table_schema: SchemaRef, file_schema: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let renamed_schema = Arc::new(Schema::new(self.rename_fields(file_schema.fields(), table_schema.fields())?));
        let inner = self.inner.create(table_schema, Arc::clone(&renamed_schema))?;
        Ok(Arc::new(FileAdapter { inner, file_schema, renamed_schema }))
    }
}

impl ColumnResolver {
    fn get_field_id<'a>(&self, field: &'a Field) -> Option<&'a String> {
        field.metadata().get(PARQUET_FIELD_ID_META_KEY).filter(|_| self.uses_field_ids)
    }

    /// Returns `file_fields` in their order, each with the name of the table field that it stores.
    fn rename_fields(&self, file_fields: &Fields, table_fields: &Fields) -> Result<Fields> {
        let mut indices_by_id = HashMap::new();
        let mut indices_by_name = HashMap::<_, Vec<_>>::new();
        for (index, field) in file_fields.iter().enumerate() {
            match self.get_field_id(field) {
                Some(id) => drop(indices_by_id.insert(id, index)),
                None => indices_by_name.entry(field.name().to_lowercase()).or_default().push(index),
            }
        }
        let mut matches = vec![None; file_fields.len()];
        for field in table_fields {
            let (name, id) = (field.name(), self.get_field_id(field));
            let candidates = indices_by_name.get(&name.to_lowercase()).map_or(&[][..], Vec::as_slice);
            let exact_index = candidates.iter().find(|&&index| file_fields[index].name() == name);
            match (id.and_then(|id| indices_by_id.get(id)).or(exact_index), candidates) {
                (Some(&index), _) | (None, &[index]) => matches[index] = Some(field),
                (None, &[first, second, ..]) => {
                    let (first, second) = (file_fields[first].name(), file_fields[second].name());
                    return exec_err!(
                        "the Delta column {name} is ambiguous: a data file has both {first} and {second}. Rewrite the file"
                    );
                }
                (None, []) if id.is_some() && indices_by_id.is_empty() => {
                    return exec_err!(
                        "the Delta table maps columns by id, but a data file has neither field ids nor a column {name}. \
                         Rewrite the file"
                    );
                }
                // The column was added after the file was written.
                (None, []) => {}
            }
        }
        let table_names: HashSet<_> = table_fields.iter().map(|field| field.name()).collect();
        let rename_field = |(index, field): (usize, &FieldRef)| match matches[index] {
            Some(table_field) => Ok(self.rename_children(field, table_field)?.with_name(table_field.name())),
            // The name belongs to a column with another id.
            None if table_names.contains(field.name()) => {
                Ok(field.as_ref().clone().with_name(format!("graphcluster_unmatched_{index}")))
            }
            None => Ok(field.as_ref().clone()),
        };
        file_fields.iter().enumerate().map(rename_field).collect()
    }

    /// Applies [`Self::rename_fields`] to the structs within `file_field`.
    fn rename_children(&self, file_field: &Field, table_field: &Field) -> Result<Field> {
        use DataType::{FixedSizeList, LargeList, List, Map, Struct};
        let rename = |file: &FieldRef, table: &FieldRef| self.rename_children(file, table).map(Arc::new);
        let data_type = match (file_field.data_type(), table_field.data_type()) {
            (Struct(file), Struct(table)) => Struct(self.rename_fields(file, table)?),
            (List(file), List(table)) => List(rename(file, table)?),
            (LargeList(file), List(table)) => LargeList(rename(file, table)?),
            (FixedSizeList(file, size), List(table)) => FixedSizeList(rename(file, table)?, *size),
            // A map's key and value are identified by position.
            (Map(file, is_sorted), Map(table, _)) => {
                let pairs = get_children(file.data_type()).iter().zip(get_children(table.data_type()));
                let entry_fields = pairs.map(|(file, table)| rename(file, table)).collect::<Result<_>>()?;
                Map(Arc::new(file.as_ref().clone().with_data_type(Struct(entry_fields))), *is_sorted)
            }
            (other, _) => other.clone(),
        };
        Ok(file_field.clone().with_data_type(data_type))
    }
}

/// Rewrites expressions over the table's columns to expressions over one file's columns.
#[derive(Debug)]
struct FileAdapter {
    inner: Arc<dyn PhysicalExprAdapter>,
    file_schema: SchemaRef,
    /// `file_schema` with the table's names.
    renamed_schema: SchemaRef,
}

impl PhysicalExprAdapter for FileAdapter {
    fn rewrite(&self, expression: Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>> {
        let resolve_column = |node: Arc<dyn PhysicalExpr>| {
            let Some(index) = node.downcast_ref::<Column>().map(Column::index) else {
                return Ok(Transformed::no(node));
            };
            let (file_field, renamed_field) = (self.file_schema.field(index), &self.renamed_schema.fields()[index]);
            let column = Arc::new(Column::new(file_field.name(), index));
            // Parquet's minimum and maximum exclude NaN. A function call hides the column from pruning by them.
            if file_field.data_type().is_floating() || file_field.data_type() != renamed_field.data_type() {
                return Ok(Transformed::yes(create_rename_call(column, file_field, Arc::clone(renamed_field))));
            }
            Ok(Transformed::yes(column as _))
        };
        self.inner.rewrite(expression)?.transform_up(resolve_column).data()
    }
}

/// Returns an expression for the values of `column` under the nested field names of `output_field`.
fn create_rename_call(column: Arc<Column>, input_field: &Field, output_field: FieldRef) -> Arc<dyn PhysicalExpr> {
    const NAME: &str = "delta_column";
    let output_type = output_field.data_type().clone();
    let evaluate = move |arguments: &[ColumnarValue]| {
        let arrays = ColumnarValue::values_to_arrays(arguments)?;
        Ok(ColumnarValue::Array(make_array(replace_data_type(arrays[0].to_data(), &output_type)?)))
    };
    let input_types = vec![input_field.data_type().clone()];
    let function =
        create_udf(NAME, input_types, output_field.data_type().clone(), Volatility::Immutable, Arc::new(evaluate));
    Arc::new(ScalarFunctionExpr::new(NAME, Arc::new(function), vec![column], output_field, Arc::default()))
}

/// `data_type` must differ from the type of `data` only in field names. No buffer is copied.
fn replace_data_type(data: ArrayData, data_type: &DataType) -> Result<ArrayData> {
    if data.data_type() == data_type {
        return Ok(data);
    }
    let children = data.child_data().iter().zip(get_children(data_type));
    let children = children.map(|(child, field)| replace_data_type(child.clone(), field.data_type()));
    let children = children.collect::<Result<_>>()?;
    Ok(data.into_builder().data_type(data_type.clone()).child_data(children).build()?)
}
