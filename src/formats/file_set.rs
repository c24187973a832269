//! Selects the data files of a table from a listing, and derives its Hive partition columns.

use std::borrow::Cow;
use std::path::{self, Path, PathBuf};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};
use graphcluster_udfs::internal::verify_local_file;
use object_store::path::Path as ObjectPath;

use super::data_file::DataFile;
pub use super::data_file::NULL_PARTITION_VALUE;
use super::delta_detection::DELTA_LOG_DIRECTORY;
use super::format::{FileFormat, FileSuffix, is_data_file, is_sidecar_file};
use super::inference::InferredType;
use super::listing::{Entry, is_hidden_file};
use crate::storage::{Location, compute_digest};

/// The result of [`FileSet::select`].
pub enum Selection {
    Files(FileSet),
    /// There is no data file, which is normal for a table that has not been written yet.
    Empty {
        reason: String,
    },
}

/// The data files of one table: at least one, all of the same format.
#[derive(Default)]
pub struct FileSet {
    pub(super) files: Vec<DataFile>,
    /// Files and subdirectories without data, and the files that a declared format excludes.
    pub(super) ignored_paths: Vec<PathBuf>,
}

impl FileSet {
    /// Selects the files of `format` among the `entries` of `root`, or by default all data files. Fails if that would
    /// omit rows.
    pub fn select(root: &Location, entries: Vec<Entry>, format: Option<FileFormat>) -> Result<Selection> {
        let mut file_set = Self::default();
        let root = PathBuf::from(root.to_string());
        for Entry { relative_path, file, contains_data_file } in entries {
            let is_root = relative_path.as_os_str().is_empty();
            let path = if is_root { root.clone() } else { root.join(&relative_path) };
            let name = relative_path.file_name().unwrap_or_default().to_string_lossy();
            let suffix = FileSuffix::from_path(&path)
                .filter(|suffix| format.is_none_or(|format| format == suffix.format))
                .or(format.filter(|_| is_root || path.extension().is_none()).map(FileSuffix::from_declared_format));
            match (file, suffix) {
                (None, _) if name == DELTA_LOG_DIRECTORY => {
                    let table = relative_path.parent().unwrap_or(&relative_path).display();
                    return plan_err!("the subdirectory {table} is a Delta table. Read it by its own path");
                }
                _ if is_hidden_file(&name) => {}
                (None, _) if contains_data_file => {
                    return plan_err!(
                        "the subdirectory {} contains data files, but only key=value subdirectories are read. Rename \
                         it to key=value to include it, or prefix its name with _ to exclude it",
                        relative_path.display()
                    );
                }
                (Some(metadata), Some(suffix)) if metadata.object.size > 0 => {
                    file_set.files.push(DataFile { path, relative_path, suffix, metadata });
                }
                (Some(_), Some(suffix)) if !suffix.can_be_empty() => {
                    let subject = if is_root { "the file".into() } else { relative_path.to_string_lossy() };
                    return plan_err!(
                        "{subject} is empty, so it is not a valid {} file. Write it again, or delete it",
                        suffix.text
                    );
                }
                (Some(_), Some(_)) if is_root => {
                    return Ok(Selection::Empty { reason: "the file is empty".to_owned() });
                }
                (Some(_), Some(_)) => {}
                (Some(_), None) if format.is_none() && is_data_file(&name) => {
                    return plan_err!(
                        "{} looks like a data file, but is not a {} file. Convert or rename it, or prefix its name \
                         with _ to exclude it",
                        relative_path.display(),
                        FileFormat::EXTENSIONS
                    );
                }
                _ => file_set.ignored_paths.push(relative_path),
            }
        }
        file_set.require_single_format()?;
        if !file_set.files.is_empty() {
            return Ok(Selection::Files(file_set));
        }
        let extensions = format.map_or(FileFormat::EXTENSIONS, FileFormat::extension);
        let reason = format!(
            "expected a {extensions} file, optionally compressed, or a directory that contains such files, directly \
             or in key=value subdirectories"
        );
        // Only unrelated files indicate a wrong path. An empty directory may be a table that is not written yet.
        if file_set.ignored_paths.is_empty() { Ok(Selection::Empty { reason }) } else { plan_err!("{reason}") }
    }

    /// Ignores JSON sidecar files beside data of another format, and rejects any other mix of formats.
    fn require_single_format(&mut self) -> Result<()> {
        if self.files.iter().any(|file| file.suffix.format != FileFormat::Json) {
            let sidecar_files = self.files.extract_if(.., |file| is_sidecar_file(&get_file_name(&file.path)));
            self.ignored_paths.extend(sidecar_files.map(|file| file.relative_path));
        }
        match self.files.array_windows().find(|[first, second]| first.suffix.format != second.suffix.format) {
            Some([first, second]) => plan_err!(
                "{} and {} have different formats, and a table has one. Move one of them, or prefix its name with _ to \
                 exclude it",
                first.relative_path.display(),
                second.relative_path.display()
            ),
            None => Ok(()),
        }
    }

    /// Whether DataFusion can scan the files without prior inspection of their contents.
    pub(super) fn is_uncompressed_parquet(&self) -> bool {
        self.files
            .iter()
            .all(|file| file.suffix.format == FileFormat::Parquet && !file.suffix.compression.is_compressed())
    }

    /// Verifies that the files, which must be local, have not changed since the listing, and sets their object paths.
    pub(super) fn pin_local_files(&mut self) -> Result<()> {
        for file in &mut self.files {
            verify_local_file(&file.path, &file.metadata.object, file.path.metadata())?;
            // The file name is not resolved: two symbolic links to one file are two parts of the table.
            let path = path::absolute(&file.path)?;
            let directory = path.parent().unwrap_or(&path).canonicalize()?;
            let object_path = ObjectPath::from_absolute_path(directory.join(path.file_name().unwrap_or_default()));
            file.metadata.object.location = object_path?;
        }
        Ok(())
    }

    /// A digest that changes whenever a file does. Unlike [`Self::compute_version`], it is valid only in this process.
    pub(super) fn compute_identity(&self) -> String {
        let e_tags: Vec<_> = self.files.iter().map(|file| &file.metadata.object.e_tag).collect();
        compute_digest(&(self.compute_version(|_| true), e_tags))
    }

    /// A digest of the paths and versions of the files whose name satisfies `is_included`. Empty if none does.
    pub fn compute_version(&self, is_included: impl Fn(&str) -> bool) -> String {
        let versions: Vec<_> = (self.files.iter())
            .filter(|file| is_included(&get_file_name(&file.path)))
            .map(|file| (file.relative_path.to_string_lossy(), &file.metadata.version))
            .collect();
        if versions.is_empty() { String::new() } else { compute_digest(&versions) }
    }

    /// The name and type of each partition column. All files must have the same keys in the same order.
    pub(super) fn infer_partition_columns(&self) -> Result<Vec<(String, DataType)>> {
        let first_file = &self.files[0];
        let keys: Vec<_> = first_file.parse_partitions().map(|(key, _)| key).collect();
        let mut types = vec![InferredType::Null; keys.len()];
        for file in &self.files {
            if !file.parse_partitions().map(|(key, _)| key).eq(keys.iter().copied()) {
                return plan_err!(
                    "{} and {} have different partition keys. All files must be in key=value directories with the \
                     same keys",
                    first_file.relative_path.display(),
                    file.relative_path.display()
                );
            }
            for (inferred, (_, value)) in types.iter_mut().zip(file.parse_partitions()) {
                *inferred = match value {
                    NULL_PARTITION_VALUE => *inferred,
                    "" => InferredType::Text,
                    _ => inferred.merge_text(value),
                };
            }
        }
        // Only these types have one spelling per value.
        let to_data_type = |inferred| match inferred {
            InferredType::Integer | InferredType::Date => inferred.data_type(),
            _ => DataType::Utf8,
        };
        Ok(keys.into_iter().map(str::to_owned).zip(types.into_iter().map(to_data_type)).collect())
    }
}

fn get_file_name(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}
