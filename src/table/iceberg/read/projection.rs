//! Converts the columns of a file to those of the table, by the rules of "Column Projection" in Iceberg's specification.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use iceberg::spec::{Literal, MappedField, NestedField, NestedFieldRef, PrimitiveLiteral, Schema, TableMetadata, Type};

use crate::error::wrap_external;
use crate::table::iceberg::arrow_ffi::to_arrow_schema;

/// A top-level field of a table.
#[derive(Clone, Debug)]
pub struct Column {
    pub field: NestedFieldRef,
    pub arrow_field: FieldRef,
}

impl Column {
    pub fn from_schema(schema: &Schema) -> Result<Vec<Self>> {
        let arrow_schema = to_arrow_schema(schema)?;
        let columns = schema.as_struct().fields().iter().zip(arrow_schema.fields()).map(|(field, arrow_field)| Self {
            field: Arc::clone(field),
            // If these columns are written to another table, this table's field ids would be wrong there.
            arrow_field: Field::new(&field.name, arrow_field.data_type().clone(), arrow_field.is_nullable()).into(),
        });
        Ok(columns.collect())
    }
}

/// Identifies the fields of the files that have no field ids, such as imported ones.
#[derive(Debug)]
pub struct NameMapping {
    /// Its children map the top-level fields.
    root: Option<MappedField>,
    /// Whether the table has only ever had one schema, so that a name is unambiguous without a mapping.
    has_single_schema: bool,
}

impl NameMapping {
    pub fn from_metadata(metadata: &TableMetadata) -> Result<Self> {
        let mapping = metadata.table_properties().default_name_mapping().map_err(wrap_external)?;
        Ok(Self {
            root: mapping.map(|mapping| MappedField::new(None, Vec::new(), mapping.fields().to_vec())),
            has_single_schema: metadata.schemas_iter().len() == 1,
        })
    }
}

/// The origin of the values of a column or struct field.
pub enum FieldSource {
    /// The file stores the field at this index of its parent.
    Stored(usize, Conversion),
    Constant(ScalarValue),
}

pub enum Conversion {
    Cast,
    Struct(Vec<FieldSource>),
    List(Box<Conversion>),
    /// Converts the struct of the entries.
    Map(Box<Conversion>),
}

/// Matches the fields of one file with those of the table.
pub struct FieldResolver<'a> {
    pub name_mapping: &'a NameMapping,
    /// The file's identity partition values, by the id of their source field.
    pub partition_values: HashMap<i32, Option<&'a Literal>>,
}

impl FieldResolver<'_> {
    pub fn resolve_columns(&self, columns: &[Column], stored_fields: &Fields) -> Result<Vec<FieldSource>> {
        let targets = columns.iter().map(|column| (&column.field, &column.arrow_field));
        self.resolve_fields(targets, stored_fields, self.name_mapping.root.as_ref())
    }

    /// `mapping` belongs to the parent of `stored_fields`.
    fn resolve_fields<'a>(
        &self,
        targets: impl Iterator<Item = (&'a NestedFieldRef, &'a FieldRef)>,
        stored_fields: &Fields,
        mapping: Option<&MappedField>,
    ) -> Result<Vec<FieldSource>> {
        let (mut index_by_id, mut unidentified_fields) = (HashMap::new(), Vec::new());
        for (index, field) in stored_fields.iter().enumerate() {
            let id = field.metadata().get(PARQUET_FIELD_ID_META_KEY).and_then(|id| id.parse::<i32>().ok());
            match id.or_else(|| find_mapped_field(mapping, field.name())?.field_id()) {
                Some(id) => _ = index_by_id.insert(id, index),
                None => unidentified_fields.push((index, field.name())),
            }
        }
        let has_mapping = mapping.is_some_and(|mapping| !mapping.fields().is_empty());
        let can_match_by_name = !has_mapping && self.name_mapping.has_single_schema;
        let resolve_field = |(field, arrow_field): (&NestedFieldRef, &FieldRef)| {
            let find_by_name =
                || unidentified_fields.iter().find(|(_, name)| can_match_by_name && **name == field.name);
            if let Some(&index) = index_by_id.get(&field.id).or_else(|| Some(&find_by_name()?.0)) {
                let stored_field = &stored_fields[index];
                let mapping = find_mapped_field(mapping, stored_field.name());
                let conversion = self.resolve_conversion(field, arrow_field, stored_field, mapping)?;
                return Ok(FieldSource::Stored(index, conversion));
            }
            if let Some(&value) = self.partition_values.get(&field.id) {
                return convert_constant(value, field, arrow_field.data_type());
            }
            let may_be_field = |name: &str| !has_mapping || name.eq_ignore_ascii_case(&field.name);
            if let Some((_, name)) = unidentified_fields.iter().find(|(_, name)| may_be_field(name)) {
                return exec_err!(
                    "the table's field {} cannot be identified, because the file's field {name} has no field id. Add \
                     it to the table property schema.name-mapping.default",
                    field.name
                );
            }
            convert_constant(field.initial_default.as_ref(), field, arrow_field.data_type())
        };
        targets.map(resolve_field).collect()
    }

    /// `mapping` belongs to `stored_field`.
    fn resolve_conversion(
        &self,
        field: &NestedField,
        arrow_field: &Field,
        stored_field: &Field,
        mapping: Option<&MappedField>,
    ) -> Result<Conversion> {
        let resolve_child = |child: &NestedField, arrow_child: &Field, stored_child: &Field, name| {
            self.resolve_conversion(child, arrow_child, stored_child, find_mapped_field(mapping, name))
        };
        let (data_type, stored_type) = (arrow_field.data_type(), stored_field.data_type());
        match (&*field.field_type, data_type, stored_type) {
            (Type::Struct(children), DataType::Struct(arrow_children), DataType::Struct(stored_children)) => {
                let targets = children.fields().iter().zip(arrow_children.iter());
                return Ok(Conversion::Struct(self.resolve_fields(targets, stored_children, mapping)?));
            }
            (Type::List(list), DataType::List(element), DataType::List(stored_element)) => {
                let conversion = resolve_child(&list.element_field, element, stored_element, "element")?;
                return Ok(Conversion::List(conversion.into()));
            }
            (Type::Map(map), DataType::Map(entry, _), DataType::Map(stored_entry, _)) => {
                if let (DataType::Struct(pair), DataType::Struct(stored_pair)) =
                    (entry.data_type(), stored_entry.data_type())
                {
                    let key = resolve_child(&map.key_field, &pair[0], &stored_pair[0], "key")?;
                    let value = resolve_child(&map.value_field, &pair[1], &stored_pair[1], "value")?;
                    let sources = vec![FieldSource::Stored(0, key), FieldSource::Stored(1, value)];
                    return Ok(Conversion::Map(Conversion::Struct(sources).into()));
                }
            }
            _ if can_promote(stored_type, data_type) => return Ok(Conversion::Cast),
            _ => {}
        }
        exec_err!(
            "the field {} is {} in the table, but {stored_type} in the file. Rewrite the file with the table's types",
            field.name,
            field.field_type
        )
    }
}

fn find_mapped_field<'a>(parent: Option<&'a MappedField>, name: &str) -> Option<&'a MappedField> {
    parent?.fields().iter().find(|field| field.names().iter().any(|candidate| candidate == name)).map(Arc::as_ref)
}

/// Whether a cast keeps the meaning of the values. It may still fail for a value that is out of range.
fn can_promote(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        (Null, _)
        | (Float16 | Float32, Float32 | Float64)
        | (Date32 | Timestamp(..), Timestamp(..))
        | (Time32(_) | Time64(_), Time64(_))
        | (Utf8 | Binary, Utf8)
        | (Utf8 | Binary | FixedSizeBinary(_), LargeBinary) => true,
        (Decimal128(_, from_scale) | Decimal256(_, from_scale), Decimal128(_, to_scale)) => from_scale <= to_scale,
        _ => from.is_integer() && to.is_integer() || from == to && !from.is_nested(),
    }
}

/// Converts a partition value or a default.
fn convert_constant(literal: Option<&Literal>, field: &NestedField, data_type: &DataType) -> Result<FieldSource> {
    let create_error =
        || exec_err!("the file lacks the field {}, and its default or partition value is not supported", field.name);
    let value = match literal {
        None if field.required => return exec_err!("the file lacks the required field {}", field.name),
        None => return Ok(FieldSource::Constant(data_type.try_into()?)),
        Some(Literal::Primitive(value)) => value,
        Some(_) => return create_error(),
    };
    let scalar = match (value, data_type) {
        (PrimitiveLiteral::Boolean(value), _) => ScalarValue::from(*value),
        (PrimitiveLiteral::Int(value), _) => ScalarValue::from(*value),
        (PrimitiveLiteral::Long(value), _) => ScalarValue::from(*value),
        (PrimitiveLiteral::Float(value), _) => ScalarValue::from(value.0),
        (PrimitiveLiteral::Double(value), _) => ScalarValue::from(value.0),
        (PrimitiveLiteral::String(text), _) => ScalarValue::from(text.as_str()),
        (PrimitiveLiteral::Binary(bytes), _) => ScalarValue::Binary(Some(bytes.clone())),
        (PrimitiveLiteral::UInt128(uuid), _) => ScalarValue::Binary(Some(uuid.to_be_bytes().to_vec())),
        (PrimitiveLiteral::Int128(unscaled), &DataType::Decimal128(precision, scale)) => {
            ScalarValue::Decimal128(Some(*unscaled), precision, scale)
        }
        _ => return create_error(),
    };
    Ok(FieldSource::Constant(scalar.cast_to(data_type)?))
}

/// Builds an array for each of `fields` from its source. `stored_arrays` have `row_count` rows.
pub fn project_arrays(
    sources: &[FieldSource],
    fields: &Fields,
    stored_arrays: &[ArrayRef],
    row_count: usize,
) -> Result<Vec<ArrayRef>> {
    let arrays = sources.iter().zip(fields.iter()).map(|(source, field)| match source {
        FieldSource::Stored(index, conversion) => convert_array(&stored_arrays[*index], conversion, field.data_type()),
        FieldSource::Constant(value) => value.to_array_of_size(row_count),
    });
    arrays.collect()
}

fn convert_array(array: &ArrayRef, conversion: &Conversion, data_type: &DataType) -> Result<ArrayRef> {
    let nulls = array.nulls().cloned();
    Ok(match (conversion, data_type) {
        (Conversion::Struct(sources), DataType::Struct(fields)) => {
            let children = project_arrays(sources, fields, array.as_struct().columns(), array.len())?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), children, nulls, array.len())?)
        }
        (Conversion::List(conversion), DataType::List(element)) => {
            let list = array.as_list::<i32>();
            let values = convert_array(list.values(), conversion, element.data_type())?;
            Arc::new(ListArray::try_new(Arc::clone(element), list.offsets().clone(), values, nulls)?)
        }
        (Conversion::Map(conversion), DataType::Map(entry, is_sorted)) => {
            let map = array.as_map();
            let entries: ArrayRef = Arc::new(map.entries().clone());
            let entries = convert_array(&entries, conversion, entry.data_type())?.as_struct().clone();
            Arc::new(MapArray::try_new(Arc::clone(entry), map.offsets().clone(), entries, nulls, *is_sorted)?)
        }
        _ => cast_with_options(array, data_type, &CastOptions { safe: false, ..CastOptions::default() })?,
    })
}
