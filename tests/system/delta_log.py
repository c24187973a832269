"""Reads and writes the entries of a local Delta log, for tables that the deltalake package does not produce."""

import json
import struct
import uuid
import zlib

import pyarrow.parquet as pq


def get_entry_path(table_path, version):
    return table_path / f"_delta_log/{version:020}.json"


def write_commit(table_path, version, *actions):
    (table_path / "_delta_log").mkdir(parents=True, exist_ok=True)
    get_entry_path(table_path, version).write_text("\n".join(map(json.dumps, actions)))


def read_commit(table_path, version):
    return [json.loads(line) for line in get_entry_path(table_path, version).read_text().splitlines()]


def define_field(name, data_type, field_id=None):
    """`data_type` is a Delta type, or a list of fields for a struct. `field_id` adds column mapping metadata."""
    mapping = {"delta.columnMapping.id": field_id, "delta.columnMapping.physicalName": f"col-{field_id}"}
    return {
        "name": name,
        "type": {"type": "struct", "fields": data_type} if isinstance(data_type, list) else data_type,
        "nullable": True,
        "metadata": mapping if field_id else {},
    }


def create_table(table_path, fields, rows, maps_by_id=False, statistics=None):
    """Commits a table of `fields` with one data file, which holds the Arrow table `rows` under its own schema."""
    table_path.mkdir(parents=True)
    file_path = table_path / "part-0.parquet"
    pq.write_table(rows, file_path, store_schema=False)
    features = ["deletionVectors"] + ["columnMapping"] * maps_by_id
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features}
    mapping = {"delta.columnMapping.mode": "id", "delta.columnMapping.maxColumnId": "99"}
    metadata = {
        "id": str(uuid.uuid4()),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": fields}),
        "partitionColumns": [],
        "configuration": mapping if maps_by_id else {},
    }
    add = {
        "path": file_path.name,
        "partitionValues": {},
        "size": file_path.stat().st_size,
        "modificationTime": 1,
        "dataChange": True,
        "stats": json.dumps({"numRecords": len(rows), **(statistics or {})}),
    }
    write_commit(table_path, 0, {"protocol": protocol}, {"metaData": metadata}, {"add": add})


def encode_z85(data):
    digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    words = struct.unpack(f">{len(data) // 4}I", data)
    return "".join(digits[word // 85**exponent % 85] for word in words for exponent in (4, 3, 2, 1, 0))


def delete_first_and_third_row(table_path, version, is_inline=True):
    """Commits `version`, which adds a deletion vector to the only file of the previous version."""
    [add] = [action["add"] for action in read_commit(table_path, version - 1) if "add" in action]
    # A roaring bitmap of row indices 0 and 2.
    bitmap = struct.pack("<IQIIIHHIHH", 1681511377, 1, 0, 12346, 1, 0, 1, 16, 0, 2)
    vector = {"storageType": "i", "pathOrInlineDv": encode_z85(bitmap), "sizeInBytes": len(bitmap), "cardinality": 2}
    if not is_inline:
        vector_id = uuid.uuid4()
        contents = struct.pack(">BI", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
        (table_path / f"deletion_vector_{vector_id}.bin").write_bytes(contents)
        vector |= {"storageType": "u", "pathOrInlineDv": encode_z85(vector_id.bytes), "offset": 1}
    remove = {"path": add["path"], "dataChange": True}
    write_commit(table_path, version, {"remove": remove}, {"add": {**add, "deletionVector": vector}})
