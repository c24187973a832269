//! The object store registry of a session, which creates each client on first use.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::common::Result;
use datafusion::execution::object_store::{DefaultObjectStoreRegistry, ObjectStoreRegistry};
use object_store::ObjectStore;
use url::{Position, Url};

use super::credentials::build_store;

/// Resolves URLs to S3, Google Cloud Storage, Azure and HTTP clients.
#[derive(Default)]
pub struct StoreRegistry {
    /// The local file system, and explicitly registered stores.
    registered_stores: DefaultObjectStoreRegistry,
    /// Its explicitly registered stores are inherited.
    parent: Option<Arc<StoreRegistry>>,
    /// Names and values that override the environment variables of the same names.
    settings: Vec<(String, String)>,
    /// Clients by scheme and authority.
    cached_stores: Mutex<HashMap<String, Arc<dyn ObjectStore>>>,
}

impl StoreRegistry {
    /// A registry that is configured only by environment variables.
    pub fn from_env() -> Self {
        Self::default()
    }

    /// A child registry in which `settings` override the environment.
    pub fn with_settings(self: &Arc<Self>, settings: Vec<(String, String)>) -> Self {
        Self { parent: Some(Arc::clone(self)), settings, ..Self::default() }
    }
}

impl ObjectStoreRegistry for StoreRegistry {
    fn register_store(&self, url: &Url, store: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        self.registered_stores.register_store(url, store)
    }

    fn deregister_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        self.registered_stores.deregister_store(url)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        let mut registries = std::iter::once(self).chain(self.parent.as_deref());
        if let Some(store) = registries.find_map(|registry| registry.registered_stores.get_store(url).ok()) {
            return Ok(store);
        }
        // Unlike DataFusion's key, this includes the user name, which is the container in an Azure URL.
        let root_url = &url[..Position::BeforePath];
        let mut cached_stores = self.cached_stores.lock().unwrap_or_else(PoisonError::into_inner);
        if !cached_stores.contains_key(root_url) {
            cached_stores.insert(root_url.to_owned(), build_store(url.scheme(), root_url, &self.settings)?);
        }
        Ok(Arc::clone(&cached_stores[root_url]))
    }
}

// `settings` may contain secrets.
impl fmt::Debug for StoreRegistry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoreRegistry").finish_non_exhaustive()
    }
}
