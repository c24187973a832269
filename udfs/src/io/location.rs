//! A local path or an object store URL.

use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::object_store::path::Path as ObjectPath;
use datafusion::object_store::{self, ObjectMeta, ObjectStore, ObjectStoreExt};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use url::Url;

/// The object stores of a session, by URL.
pub type Registry = Arc<dyn ObjectStoreRegistry>;

/// A file or a directory. It contains no credential, so plans and messages may display it.
#[derive(Clone, Debug)]
pub enum Location {
    /// A path on the local file system.
    Local(PathBuf),
    /// A URL in an object store, without a trailing slash.
    Remote(Url),
}

impl Location {
    /// Parses a path or a URL. A relative path is resolved against `base_directory`.
    pub fn parse(path_or_url: &Path, base_directory: &Path) -> Result<Self> {
        let Some(text) = path_or_url.to_str().filter(|text| text.contains("://")) else {
            return Ok(Self::Local(base_directory.join(path_or_url)));
        };
        // Neither message quotes the URL, which may contain a secret.
        let mut url = Url::parse(text).map_err(|error| plan_datafusion_err!("a URL is not valid: {error}"))?;
        if may_contain_secret(&url) {
            return plan_err!(
                "a URL cannot have a login, a '?' or a '#'. Give credentials as settings, and write %3F or %23 in a name"
            );
        }
        if url.scheme() == "file" {
            return url.to_file_path().map(Self::Local).map_err(|()| plan_datafusion_err!("{url} names a host"));
        }
        let path = url.path().trim_end_matches('/').to_owned();
        url.set_path(&path);
        Ok(Self::Remote(url))
    }

    /// Appends `relative_path`, in which only `/` is a special character.
    pub fn join(&self, relative_path: &str) -> Self {
        match self {
            Self::Local(path) => Self::Local(path.join(relative_path)),
            Self::Remote(url) => {
                let mut url = url.clone();
                if let Ok(mut segments) = url.path_segments_mut() {
                    segments.pop_if_empty().extend(relative_path.split('/'));
                }
                Self::Remote(url)
            }
        }
    }

    /// The canonical URL: absolute, with the symbolic links of existing path components resolved.
    pub fn to_url(&self) -> Result<Url> {
        match self {
            Self::Remote(url) => Ok(url.clone()),
            Self::Local(path) => {
                let mut resolved = PathBuf::new();
                for component in std::path::absolute(path)?.components() {
                    if component == Component::ParentDir {
                        resolved.pop();
                    } else {
                        resolved.push(component);
                        resolved = resolved.canonicalize().unwrap_or(resolved);
                    }
                }
                Url::from_file_path(resolved).map_err(|()| plan_datafusion_err!("{self} is not a valid path"))
            }
        }
    }

    /// [`Self::to_url`] with a trailing slash.
    pub fn to_directory_url(&self) -> Result<Url> {
        let mut url = self.to_url()?;
        url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
        Ok(url)
    }

    /// Returns the object store and the path within it.
    pub fn resolve_object(&self, registry: &Registry) -> Result<(Arc<dyn ObjectStore>, ObjectPath)> {
        let url = self.to_url()?;
        Ok((registry.get_store(&url)?, ObjectPath::from_url_path(url.path())?))
    }

    /// Returns the metadata of the file, or `None` if it does not exist.
    pub async fn head(&self, registry: &Registry) -> Result<Option<ObjectMeta>> {
        let (store, path) = self.resolve_object(registry)?;
        if path.as_ref().is_empty() {
            return Ok(None);
        }
        match store.head(&path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            result => Ok(Some(result?)),
        }
    }

    /// Lists the files under this directory recursively, each with its relative path.
    pub fn list(&self, registry: &Registry) -> Result<BoxStream<'static, Result<(String, ObjectMeta)>>> {
        let (store, prefix) = self.resolve_object(registry)?;
        let prefix_length = prefix.as_ref().len();
        let add_relative_path =
            move |file: ObjectMeta| (file.location.as_ref()[prefix_length..].trim_start_matches('/').into(), file);
        Ok(store.list(Some(&prefix)).map_ok(add_relative_path).err_into().boxed())
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Remote(url) => url.fmt(f),
        }
    }
}

/// Whether `url` has a login, a query or a fragment, any of which may be a credential. Outside HTTP, a user name alone
/// is allowed: Azure URLs put the container name before the `@`.
pub fn may_contain_secret(url: &Url) -> bool {
    let has_login = url.password().is_some() || (url.scheme().starts_with("http") && !url.username().is_empty());
    has_login || url.query().is_some() || url.fragment().is_some()
}
