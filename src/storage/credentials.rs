//! Builds object store clients, after checking that credentials are configured.
//!
//! Without credentials, `object_store` retries the instance metadata service for minutes. To fail immediately, this
//! module mirrors its authentication methods for each cloud provider.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Aws};
use object_store::azure::{AzureConfigKey as Azure, MicrosoftAzureBuilder};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder, GoogleConfigKey as Google};
use object_store::http::HttpBuilder;
use object_store::{ClientConfigKey, ClientOptions, ObjectStore, StaticCredentialProvider};

use super::settings::StoreSettings;
use super::timeout::IdleTimeoutConnector;
use super::web::WebConnector;

/// Written by `gcloud auth application-default login`, relative to the home directory.
const GCLOUD_CREDENTIALS_PATH: &str = ".config/gcloud/application_default_credentials.json";

/// Builds the client for `root_url`, a URL without a path. `overrides` take precedence over the environment.
pub fn build_store(scheme: &str, root_url: &str, overrides: &[(String, String)]) -> Result<Arc<dyn ObjectStore>> {
    match scheme {
        "s3" | "s3a" => build_s3_store(root_url, StoreSettings::load("aws_", overrides)?),
        "gs" => build_google_store(root_url, StoreSettings::load("google_", overrides)?),
        "az" | "azure" | "abfs" | "abfss" => build_azure_store(root_url, StoreSettings::load("azure_", overrides)?),
        "http" | "https" => {
            let options = ClientOptions::new().with_allow_http(scheme == "http");
            let builder = HttpBuilder::new().with_url(root_url).with_http_connector(WebConnector);
            Ok(Arc::new(builder.with_client_options(options).build()?))
        }
        _ => plan_err!(
            "there is no object store for {root_url}. The supported schemes are s3, gs, az, abfss, https, http and file"
        ),
    }
}

fn build_s3_store(root_url: &str, mut settings: StoreSettings<Aws>) -> Result<Arc<dyn ObjectStore>> {
    settings.remove_dependent_setting(Aws::Token, Aws::AccessKeyId);
    // `object_store` uses a default region only if it has no region yet.
    settings.remove_dependent_setting(Aws::Region, Aws::DefaultRegion);
    settings.remove_dependent_setting(Aws::DefaultRegion, Aws::DefaultRegion);
    settings.remove_dependent_setting(Aws::S3Endpoint, Aws::Endpoint);
    settings.allow_http_endpoints(&[Aws::Endpoint, Aws::S3Endpoint], Aws::Client(ClientConfigKey::AllowHttp));
    let has_credentials = settings.select_authentication(
        &[
            &[Aws::AccessKeyId, Aws::SecretAccessKey],
            &[Aws::WebIdentityTokenFile, Aws::RoleArn],
            &[Aws::ContainerCredentialsRelativeUri],
            &[Aws::ContainerCredentialsFullUri, Aws::ContainerAuthorizationTokenFile],
        ],
        &[Aws::SkipSignature],
    );
    let advice = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY (~/.aws is not read), AWS_SKIP_SIGNATURE=true for a \
                  public bucket";
    settings.require_credentials(has_credentials, root_url, advice)?;
    let builder = AmazonS3Builder::new().with_url(root_url).with_http_connector(IdleTimeoutConnector);
    Ok(Arc::new(settings.into_values().fold(builder, |builder, (key, value)| builder.with_config(key, value)).build()?))
}

fn build_google_store(root_url: &str, mut settings: StoreSettings<Google>) -> Result<Arc<dyn ObjectStore>> {
    settings.allow_http_endpoints(&[Google::BaseUrl], Google::Client(ClientConfigKey::AllowHttp));
    let has_credentials = settings.select_authentication(
        &[&[Google::ServiceAccount], &[Google::ServiceAccountKey], &[Google::ApplicationCredentials]],
        &[Google::SkipSignature],
    );
    let gcloud_login = std::env::home_dir().map(|home| home.join(GCLOUD_CREDENTIALS_PATH)).filter(|path| path.exists());
    let advice = "GOOGLE_APPLICATION_CREDENTIALS or GOOGLE_SERVICE_ACCOUNT_KEY, GOOGLE_SKIP_SIGNATURE=true for a \
                  public bucket";
    settings.require_credentials(has_credentials || gcloud_login.is_some(), root_url, advice)?;
    let mut builder = GoogleCloudStorageBuilder::new().with_url(root_url).with_http_connector(IdleTimeoutConnector);
    let has_service_account =
        [Google::ServiceAccount, Google::ServiceAccountKey].into_iter().any(|key| settings.get_value(key).is_some());
    if settings.is_enabled(Google::SkipSignature) {
        // Without explicit credentials, `object_store` would parse the application default credentials.
        let credential = GcpCredential { bearer: String::new() };
        builder = builder.with_credentials(Arc::new(StaticCredentialProvider::new(credential)));
    } else if !has_service_account
        && let Some(path) = settings.get_value(Google::ApplicationCredentials).map(PathBuf::from).or(gcloud_login)
    {
        validate_google_credential_type(&path)?;
    }
    Ok(Arc::new(settings.into_values().fold(builder, |builder, (key, value)| builder.with_config(key, value)).build()?))
}

/// Rejects the types of application default credentials that `object_store` does not implement. It reports a missing or
/// malformed file itself.
fn validate_google_credential_type(path: &Path) -> Result<()> {
    let credentials = fs::read(path).ok().and_then(|json| serde_json::from_slice::<serde_json::Value>(&json).ok());
    match credentials.as_ref().and_then(|credentials| credentials["type"].as_str()) {
        None | Some("service_account" | "authorized_user") => Ok(()),
        Some(credential_type) => plan_err!(
            "the Google application default credentials have the type '{credential_type}', but only service_account \
             and authorized_user are supported. Use a service account key, or on Google Cloud remove these \
             credentials and set GRAPHCLUSTER_INSTANCE_ROLE=true"
        ),
    }
}

fn build_azure_store(root_url: &str, mut settings: StoreSettings<Azure>) -> Result<Arc<dyn ObjectStore>> {
    settings.allow_http_endpoints(&[Azure::Endpoint], Azure::Client(ClientConfigKey::AllowHttp));
    let has_credentials = settings.select_authentication(
        &[
            &[Azure::AccessKey],
            &[Azure::SasKey],
            &[Azure::Token],
            &[Azure::ClientId, Azure::AuthorityId, Azure::ClientSecret],
            &[Azure::ClientId, Azure::AuthorityId, Azure::FederatedTokenFile],
        ],
        &[Azure::UseAzureCli, Azure::SkipSignature],
    );
    let advice = "AZURE_STORAGE_ACCOUNT_NAME with AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_TOKEN, \
                  AZURE_USE_AZURE_CLI=true";
    settings.require_credentials(has_credentials || settings.is_enabled(Azure::UseEmulator), root_url, advice)?;
    let builder = MicrosoftAzureBuilder::new().with_url(root_url).with_http_connector(IdleTimeoutConnector);
    Ok(Arc::new(settings.into_values().fold(builder, |builder, (key, value)| builder.with_config(key, value)).build()?))
}
