//! Makes the names of partition fields valid in Avro, the file format of manifests.

use std::borrow::Cow;
use std::collections::BTreeMap;

use iceberg::spec::PartitionField;
use serde_json::Value;

const AVRO_MAGIC: &[u8] = b"Obj\x01";
const SPEC_KEY: &[u8] = b"partition-spec";
const SCHEMA_KEY: &[u8] = b"avro.schema";

/// Renames the fields to valid Avro names, with the escapes of Iceberg's Java library: `a-b` becomes `a_x2Db`. The
/// `iceberg` crate uses the names of partition fields as Avro names unchanged.
pub fn sanitize_partition_fields(fields: &[PartitionField]) -> Vec<PartitionField> {
    let escape_character = |(index, character): (usize, char)| match character {
        '0'..='9' if index == 0 => format!("_{character}"),
        'a'..='z' | 'A'..='Z' | '0'..='9' | '_' => character.to_string(),
        _ => format!("_x{:X}", u32::from(character)),
    };
    let sanitize_field = |field: &PartitionField| PartitionField {
        name: field.name.chars().enumerate().map(escape_character).collect(),
        ..field.clone()
    };
    fields.iter().map(sanitize_field).collect()
}

/// Applies [`sanitize_partition_fields`] to the partition spec and the Avro schema in the header of a manifest. Writers
/// differ in which names they escape, and the `iceberg` crate reads a partition value as NULL if the two disagree. The
/// Avro library refuses to open a file with an invalid name, so it cannot do this.
///
/// Returns `None` if the header is malformed.
pub fn sanitize_manifest(manifest: &[u8]) -> Option<Cow<'_, [u8]>> {
    let mut rest = manifest.strip_prefix(AVRO_MAGIC)?;
    let mut header = decode_map(&mut rest)?;
    let fields: Vec<PartitionField> = serde_json::from_slice(header.get(SPEC_KEY)?).ok()?;
    let sanitized_fields = sanitize_partition_fields(&fields);
    if sanitized_fields == fields {
        return Some(Cow::Borrowed(manifest));
    }
    let mut schema: Value = serde_json::from_slice(header.get(SCHEMA_KEY)?).ok()?;
    let partition_record = find_field_type(find_field_type(&mut schema, "data_file")?, "partition")?;
    for (avro_field, field) in partition_record.get_mut("fields")?.as_array_mut()?.iter_mut().zip(&sanitized_fields) {
        *avro_field.get_mut("name")? = field.name.as_str().into();
    }
    let (spec_json, schema_json) = (serde_json::to_vec(&sanitized_fields).ok()?, serde_json::to_vec(&schema).ok()?);
    header.extend([(SPEC_KEY, spec_json.as_slice()), (SCHEMA_KEY, schema_json.as_slice())]);
    Some(Cow::Owned([AVRO_MAGIC, &encode_map(&header), rest].concat()))
}

fn find_field_type<'a>(record: &'a mut Value, name: &str) -> Option<&'a mut Value> {
    record.get_mut("fields")?.as_array_mut()?.iter_mut().find(|field| field["name"] == name)?.get_mut("type")
}

/// Consumes an Avro map of bytes: blocks of entries, each preceded by its length, and then an empty block.
fn decode_map<'a>(input: &mut &'a [u8]) -> Option<BTreeMap<&'a [u8], &'a [u8]>> {
    let decode_bytes = |input: &mut &'a [u8]| {
        let byte_count = usize::try_from(decode_long(input)?).ok()?;
        input.split_off(..byte_count)
    };
    let mut map = BTreeMap::new();
    loop {
        let entry_count = decode_long(input)?;
        match entry_count {
            0 => return Some(map),
            // The size of the block in bytes follows a negated count.
            ..0 => _ = decode_long(input)?,
            _ => {}
        }
        for _ in 0..entry_count.unsigned_abs() {
            map.insert(decode_bytes(input)?, decode_bytes(input)?);
        }
    }
}

/// Consumes a zigzag-encoded variable-length integer.
fn decode_long(input: &mut &[u8]) -> Option<i64> {
    let byte_count = input.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    let zigzag = input.split_off(..byte_count)?.iter().rfold(0, |value: u64, byte| value << 7 | u64::from(byte & 0x7F));
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

fn encode_map(map: &BTreeMap<&[u8], &[u8]>) -> Vec<u8> {
    let mut output = Vec::new();
    encode_length(map.len(), &mut output);
    for bytes in map.iter().flat_map(|(key, value)| [key, value]) {
        encode_length(bytes.len(), &mut output);
        output.extend_from_slice(bytes);
    }
    encode_length(0, &mut output);
    output
}

fn encode_length(length: usize, output: &mut Vec<u8>) {
    let mut zigzag = length << 1;
    while zigzag >= 0x80 {
        output.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    output.push(zigzag as u8);
}
