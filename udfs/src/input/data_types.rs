//! Classifies Arrow data types.

use datafusion::arrow::datatypes::DataType;

/// Returns the value type of a dictionary type, and any other type unchanged.
pub fn unwrap_dictionary(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, value_type) => unwrap_dictionary(value_type),
        other => other,
    }
}

/// Whether `data_type` is a string or binary type, dictionary-encoded or not.
pub fn is_string_or_binary(data_type: &DataType) -> bool {
    use DataType::{Binary, BinaryView, FixedSizeBinary, LargeBinary};
    let data_type = unwrap_dictionary(data_type);
    data_type.is_string() || matches!(data_type, Binary | LargeBinary | BinaryView | FixedSizeBinary(_))
}
