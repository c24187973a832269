//! A REST catalog. The `iceberg` client makes all requests except commits.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use datafusion::common::{Result, internal_datafusion_err, plan_err};
use iceberg::spec::MAIN_BRANCH;
use iceberg::table::Table;
use iceberg::{Catalog as _, CatalogBuilder, TableCreation, TableIdent, TableRequirement, TableUpdate};
use iceberg_catalog_rest::{
    AUTH_TYPE_NONE, AUTH_TYPE_OAUTH2, AuthManager, AuthSession, CommitTableRequest, HttpClient, HttpRequest,
    NoopAuthManager, OAuth2Manager, REST_CATALOG_PROP_AUTH_TYPE, RestCatalogBuilder,
};
use reqwest::header::{CONTENT_TYPE, HeaderName};
use reqwest::{Client, Request, StatusCode};

use super::interface::Catalog;
use crate::error::{Error, ErrorKind, convert_catalog_error, wrap_external};
use crate::table::iceberg::storage::SessionStorage;
use crate::table::interface::CatalogConfig;

/// The connect and read timeout. The default client has none.
const REST_TIMEOUT: Duration = Duration::from_secs(60);
const TOKEN_ENDPOINT_PROPERTY: &str = "oauth2-server-uri";

type Properties = HashMap<String, String>;

pub struct RestCatalog {
    catalog: iceberg_catalog_rest::RestCatalog,
    client: Client,
    /// Set by the first request of `catalog`.
    session: Arc<OnceLock<CatalogSession>>,
}

#[derive(Debug)]
struct CatalogSession {
    /// The user's properties, merged with the defaults and overrides of the server.
    properties: Properties,
    authentication: Arc<dyn AuthSession>,
}

impl RestCatalog {
    pub async fn connect(config: &CatalogConfig, storage: Arc<SessionStorage>) -> Result<Self> {
        let auth_type = config.properties.get(REST_CATALOG_PROP_AUTH_TYPE).map(|name| name.to_ascii_lowercase());
        let manager: Box<dyn AuthManager> = match auth_type.as_deref() {
            Some(AUTH_TYPE_NONE) => Box::new(NoopAuthManager),
            // It takes the token, the credential and the endpoint from the properties, and sends no token without them.
            Some(AUTH_TYPE_OAUTH2) | None => Box::new(OAuth2Manager::new("")),
            Some(other) => return plan_err!("{REST_CATALOG_PROP_AUTH_TYPE} must be none or oauth2, not '{other}'"),
        };
        let client = Client::builder().connect_timeout(REST_TIMEOUT).read_timeout(REST_TIMEOUT);
        let (client, session) = (client.build().map_err(wrap_external)?, Arc::default());
        let builder = RestCatalogBuilder::default()
            .with_client(client.clone())
            .with_auth_manager(SessionRecorder { manager, session: Arc::clone(&session) })
            .with_storage_factory(storage);
        let catalog = builder.load(&config.name, config.properties.clone()).await.map_err(convert_catalog_error)?;
        Ok(Self { catalog, client, session })
    }

    async fn build_commit_request(&self, identifier: &TableIdent, body: &CommitTableRequest) -> Result<Request> {
        let CatalogSession { properties, authentication } =
            self.session.get().ok_or_else(|| internal_datafusion_err!("a commit precedes the load of its table"))?;
        let prefix = properties.get("prefix").map(|prefix| format!("/{prefix}")).unwrap_or_default();
        let (namespace, name) = (identifier.namespace().to_url_string(), identifier.name());
        let url = format!("{}/v1{prefix}/namespaces/{namespace}/tables/{name}", properties["uri"]);
        let request = self.client.post(url).header(CONTENT_TYPE, "application/json");
        let mut request =
            request.body(serde_json::to_vec(body).map_err(wrap_external)?).build().map_err(wrap_external)?;
        let mut authenticated = HttpRequest::new(Request::new(request.method().clone(), request.url().clone()));
        authentication.authenticate(&mut authenticated).await.map_err(convert_catalog_error)?;
        request.headers_mut().extend(authenticated.headers().clone());
        for (key, value) in properties {
            if let Some(name) = key.strip_prefix("header.") {
                let name: HeaderName = name.parse().map_err(wrap_external)?;
                request.headers_mut().insert(name, value.parse().map_err(wrap_external)?);
            }
        }
        Ok(request)
    }
}

#[async_trait]
impl Catalog for RestCatalog {
    async fn find_table(&self, identifier: &TableIdent) -> Result<Option<Table>> {
        match self.catalog.load_table(identifier).await {
            Err(error) if error.kind() == iceberg::ErrorKind::TableNotFound => Ok(None),
            result => result.map(Some).map_err(convert_catalog_error),
        }
    }

    /// Servers report a concurrent creation with different errors, so an error is ignored if the object exists
    /// afterwards.
    async fn create_table(&self, identifier: &TableIdent, creation: TableCreation) -> Result<()> {
        let (catalog, namespace) = (&self.catalog, identifier.namespace());
        if !catalog.namespace_exists(namespace).await.map_err(convert_catalog_error)?
            && let Err(error) = catalog.create_namespace(namespace, HashMap::new()).await
            && !catalog.namespace_exists(namespace).await.map_err(convert_catalog_error)?
        {
            return Err(convert_catalog_error(error));
        }
        match catalog.create_table(namespace, creation).await {
            Err(error) if catalog.load_table(identifier).await.is_err() => Err(convert_catalog_error(error)),
            _ => Ok(()),
        }
    }

    async fn commit_updates(&self, table: &Table, updates: Vec<TableUpdate>) -> Result<bool> {
        let (metadata, identifier) = (table.metadata(), table.identifier());
        let snapshot_id = metadata.current_snapshot_id();
        let requirements = vec![
            TableRequirement::UuidMatch { uuid: metadata.uuid() },
            TableRequirement::RefSnapshotIdMatch { r#ref: MAIN_BRANCH.to_owned(), snapshot_id },
        ];
        let body = CommitTableRequest { identifier: Some(identifier.clone()), requirements, updates };
        let request = self.build_commit_request(identifier, &body).await?;
        let response = self.client.execute(request).await.map_err(wrap_external)?;
        let status = response.status();
        let kind = match status {
            StatusCode::OK => return Ok(true),
            StatusCode::CONFLICT => return Ok(false),
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => ErrorKind::Unavailable,
            _ if status.is_server_error() => ErrorKind::Unavailable,
            _ => ErrorKind::Io,
        };
        // The rest of the body may contain credentials.
        let body = response.bytes().await.ok().and_then(|body| serde_json::from_slice::<serde_json::Value>(&body).ok());
        let reason =
            body.and_then(|body| Some(format!(": {}", body["error"]["message"].as_str()?))).unwrap_or_default();
        Err(Error::new(kind, format!("the catalog responded to the commit with status {status}{reason}")).into())
    }
}

/// Delegates to `manager`, and stores the session that it creates, which the client does not expose.
#[derive(Debug)]
struct SessionRecorder {
    manager: Box<dyn AuthManager>,
    session: Arc<OnceLock<CatalogSession>>,
}

#[async_trait]
impl AuthManager for SessionRecorder {
    async fn init_session(
        &self,
        client: &HttpClient,
        properties: &Properties,
    ) -> iceberg::Result<Box<dyn AuthSession>> {
        self.manager.init_session(client, &add_token_endpoint(properties)).await
    }

    async fn catalog_session(
        &self,
        client: &HttpClient,
        properties: &Properties,
    ) -> iceberg::Result<Arc<dyn AuthSession>> {
        let properties = add_token_endpoint(properties);
        let authentication = self.manager.catalog_session(client, &properties).await?;
        Ok(Arc::clone(&self.session.get_or_init(|| CatalogSession { properties, authentication }).authentication))
    }
}

fn add_token_endpoint(properties: &Properties) -> Properties {
    let default_endpoint = format!("{}/v1/oauth/tokens", properties["uri"]);
    let mut properties = properties.clone();
    properties.entry(TOKEN_ENDPOINT_PROPERTY.to_owned()).or_insert(default_endpoint);
    properties
}
