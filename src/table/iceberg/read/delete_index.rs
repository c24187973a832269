//! Finds the delete files that apply to a data file.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::io::FileIO;
use iceberg::metadata_columns::RESERVED_FIELD_ID_DELETE_FILE_PATH;
use iceberg::spec::{DataContentType, DataFile, Literal, ManifestContentType, ManifestFile, PrimitiveLiteral};

use super::deletes::{EqualityDeletes, FileDeletes};
use crate::table::iceberg::manifest::{LiveFile, MANIFEST_CONCURRENCY, load_manifest};

#[derive(Debug, Default)]
pub struct DeleteIndex {
    positions_by_path: HashMap<String, Vec<LiveFile>>,
    positions_by_partition: HashMap<PartitionId, Vec<LiveFile>>,
    /// The deletes under `None` apply to all partitions.
    equalities_by_partition: HashMap<Option<PartitionId>, Vec<Arc<EqualityDeletes>>>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct PartitionId {
    spec_id: i32,
    /// In the widest type, so that they are equal before and after a type promotion.
    values: Vec<Option<Literal>>,
}

impl PartitionId {
    fn from_file(file: &LiveFile) -> Self {
        let widen_value = |value: &Literal| match value {
            Literal::Primitive(PrimitiveLiteral::Int(value)) => Literal::long(*value),
            Literal::Primitive(PrimitiveLiteral::Float(value)) => Literal::double(value.0),
            value => value.clone(),
        };
        let values = file.data_file().partition().iter().map(|value| value.map(widen_value)).collect();
        Self { spec_id: file.spec.spec_id(), values }
    }
}

impl DeleteIndex {
    /// Indexes the delete manifests among `manifests`.
    pub async fn load(file_io: &FileIO, manifests: &[ManifestFile]) -> Result<Self> {
        let delete_manifests = manifests.iter().filter(|manifest| manifest.content == ManifestContentType::Deletes);
        let requests = Vec::from_iter(delete_manifests.map(|manifest| load_manifest(file_io, manifest)));
        let manifests: Vec<_> = stream::iter(requests).buffered(MANIFEST_CONCURRENCY).try_collect().await?;
        let (mut index, mut equality_files) = (Self::default(), HashMap::<_, Vec<_>>::new());
        for file in manifests.into_iter().flat_map(|manifest| manifest.files) {
            let partition = PartitionId::from_file(&file);
            if file.data_file().content_type() == DataContentType::EqualityDeletes {
                let partition = (!file.spec.is_unpartitioned()).then_some(partition);
                let field_ids = file.data_file().equality_ids().unwrap_or_default();
                equality_files.entry((partition, field_ids)).or_default().push(file);
                continue;
            }
            let deletes = match find_referenced_path(file.data_file()) {
                Some(path) => index.positions_by_path.entry(path).or_default(),
                None => index.positions_by_partition.entry(partition).or_default(),
            };
            deletes.push(file);
        }
        for ((partition, field_ids), files) in equality_files {
            let deletes = Arc::new(EqualityDeletes::new(field_ids, files));
            index.equalities_by_partition.entry(partition).or_default().push(deletes);
        }
        Ok(index)
    }

    pub fn find_deletes(&self, file: &LiveFile) -> FileDeletes {
        let partition = PartitionId::from_file(file);
        let positions =
            [self.positions_by_path.get(file.data_file().file_path()), self.positions_by_partition.get(&partition)];
        let positions = positions.into_iter().flatten().flatten();
        let equalities = [None, Some(partition)].map(|partition| self.equalities_by_partition.get(&partition));
        let equalities = equalities.into_iter().flatten().flatten();
        FileDeletes {
            positions: positions.filter(|deletes| deletes.sequence_number >= file.sequence_number).cloned().collect(),
            equalities: equalities.filter(|deletes| deletes.applies_to(file)).cloned().collect(),
        }
    }
}

/// Returns the only data file that a position delete file refers to, if its metadata shows that there is only one.
fn find_referenced_path(file: &DataFile) -> Option<String> {
    file.referenced_data_file().or_else(|| {
        let lower = file.lower_bounds().get(&RESERVED_FIELD_ID_DELETE_FILE_PATH)?;
        match lower.literal() {
            PrimitiveLiteral::String(path)
                if file.upper_bounds().get(&RESERVED_FIELD_ID_DELETE_FILE_PATH)? == lower =>
            {
                Some(path.clone())
            }
            _ => None,
        }
    })
}
