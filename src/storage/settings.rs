//! Validates object store settings, and merges those of a pipeline with the environment variables.

use std::str::FromStr;

use datafusion::common::{Result, plan_err};
use graphcluster_udfs::internal::find_closest_match;
use object_store::aws::AmazonS3ConfigKey;
use object_store::azure::AzureConfigKey;
use object_store::gcp::GoogleConfigKey;
use url::Url;

use crate::redaction::register_secret_setting;

/// Allows a store without credentials to request them from the instance metadata service.
const INSTANCE_ROLE_SETTING: &str = "graphcluster_instance_role";

/// The candidates for a spelling suggestion.
const COMMON_SETTING_NAMES: [&str; 12] = [
    "aws_access_key_id",
    "aws_secret_access_key",
    "aws_session_token",
    "aws_region",
    "aws_endpoint_url",
    "aws_skip_signature",
    "google_application_credentials",
    "google_service_account_key",
    "azure_storage_account_name",
    "azure_storage_account_key",
    "azure_storage_sas_token",
    INSTANCE_ROLE_SETTING,
];

/// Rejects a `name` that is not a setting of any supported store.
pub fn validate_setting_name(name: &str) -> Result<()> {
    let name = name.to_ascii_lowercase();
    let is_known = match name.split('_').next() {
        Some("aws") => name.parse::<AmazonS3ConfigKey>().is_ok(),
        Some("google") => name.parse::<GoogleConfigKey>().is_ok(),
        Some("azure") => name.parse::<AzureConfigKey>().is_ok(),
        _ => name == INSTANCE_ROLE_SETTING,
    };
    if is_known {
        return Ok(());
    }
    let suffix_match = COMMON_SETTING_NAMES.into_iter().find(|candidate| candidate.ends_with(&name));
    match suffix_match.or_else(|| find_closest_match(&name, COMMON_SETTING_NAMES)) {
        Some(suggestion) => plan_err!("unknown storage setting '{name}'. Did you mean '{suggestion}'?"),
        None => plan_err!("unknown storage setting '{name}'. Setting names start with aws_, google_ or azure_."),
    }
}

/// The settings of one cloud provider. `overrides` take precedence over `environment`, and within each, the last value
/// of a key does.
pub struct StoreSettings<Key> {
    environment: Vec<(Key, String)>,
    overrides: Vec<(Key, String)>,
    allows_instance_role: bool,
}

impl<Key: FromStr + PartialEq + Copy> StoreSettings<Key> {
    /// Loads the uppercase environment variables and the `overrides` whose names start with `prefix`.
    pub fn load(prefix: &str, overrides: &[(String, String)]) -> Result<Self> {
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok().filter(|name| *name == name.to_uppercase())?, value.into_string().ok()?))
        });
        let variables: Vec<_> = variables.collect();
        let instance_role =
            variables.iter().chain(overrides).rfind(|(name, _)| name.eq_ignore_ascii_case(INSTANCE_ROLE_SETTING));
        Ok(Self {
            environment: parse_settings(prefix, &variables)?,
            overrides: parse_settings(prefix, overrides)?,
            allows_instance_role: instance_role.is_some_and(|(_, value)| is_true(value.trim())),
        })
    }

    /// The keys and values, in ascending order of precedence.
    pub fn into_values(self) -> impl Iterator<Item = (Key, String)> {
        self.environment.into_iter().chain(self.overrides)
    }

    pub fn is_enabled(&self, key: Key) -> bool {
        self.get_value(key).is_some_and(is_true)
    }

    pub fn get_value(&self, key: Key) -> Option<&str> {
        find_value(&self.overrides, key).or_else(|| find_value(&self.environment, key))
    }

    /// Returns whether an authentication method is configured: all keys of one of `key_groups`, or one of `flags`.
    ///
    /// `object_store` has its own precedence among methods, so a method in the overrides removes those of the environment.
    pub fn select_authentication(&mut self, key_groups: &[&[Key]], flags: &[Key]) -> bool {
        let is_configured = |values: &[(Key, String)]| {
            key_groups.iter().any(|group| group.iter().all(|&key| find_value(values, key).is_some()))
                || flags.iter().any(|&key| find_value(values, key).is_some_and(is_true))
        };
        if is_configured(&self.overrides) {
            self.environment
                .retain(|(key, _)| !flags.contains(key) && !key_groups.iter().any(|group| group.contains(key)));
        }
        is_configured(&[&self.environment[..], &self.overrides[..]].concat())
    }

    /// Removes `dependent_key` from the environment if `key` is overridden, since the two would no longer match.
    pub fn remove_dependent_setting(&mut self, dependent_key: Key, key: Key) {
        if find_value(&self.overrides, key).is_some() {
            self.environment.retain(|(other_key, _)| *other_key != dependent_key);
        }
    }

    /// Enables `allow_http_key`, unless it is set, if one of `endpoint_keys` is an `http://` URL.
    pub fn allow_http_endpoints(&mut self, endpoint_keys: &[Key], allow_http_key: Key) {
        let is_http = |&key: &Key| self.get_value(key).is_some_and(|endpoint| endpoint.starts_with("http://"));
        if endpoint_keys.iter().any(is_http) && self.get_value(allow_http_key).is_none() {
            self.overrides.push((allow_http_key, "true".to_owned()));
        }
    }

    /// Fails unless `has_credentials` or the instance role is allowed. `advice` lists the variables to set.
    pub fn require_credentials(&self, has_credentials: bool, root_url: &str, advice: &str) -> Result<()> {
        if has_credentials || self.allows_instance_role {
            return Ok(());
        }
        plan_err!(
            "there are no credentials for {root_url}. Set {advice}, or {}=true to use the instance role",
            INSTANCE_ROLE_SETTING.to_uppercase()
        )
    }
}

/// Parses and validates the non-empty settings whose names start with `prefix`, and registers their secrets.
fn parse_settings<Key: FromStr>(prefix: &str, settings: &[(String, String)]) -> Result<Vec<(Key, String)>> {
    let mut values = Vec::new();
    for (original_name, value) in settings {
        // A secret that was read from a file often ends with a newline.
        let value = value.trim();
        let name = original_name.to_ascii_lowercase();
        let Some(key) = name.parse().ok().filter(|_| name.starts_with(prefix) && !value.is_empty()) else { continue };
        register_secret_setting(&name, value);
        // `object_store` panics if one of these values makes the URL or a header of a request invalid.
        let is_endpoint = (name.contains("endpoint") && !name.contains("use_")) || name.ends_with("base_url");
        let is_identifier = ["region", "key_id", "token", "account_name"].iter().any(|suffix| name.ends_with(suffix));
        if is_endpoint && !Url::parse(value).is_ok_and(|url| url.scheme().starts_with("http") && url.has_host()) {
            return plan_err!("{original_name} must be a URL that starts with https:// or http://");
        }
        if (is_endpoint || is_identifier) && !value.bytes().all(|byte| byte.is_ascii_graphic()) {
            return plan_err!("{original_name} must contain only printable ASCII characters, without whitespace");
        }
        values.push((key, value.to_owned()));
    }
    Ok(values)
}

/// The last value of `key` in `values`.
fn find_value<Key: PartialEq>(values: &[(Key, String)], key: Key) -> Option<&str> {
    values.iter().rfind(|(other_key, _)| *other_key == key).map(|(_, value)| value.as_str())
}

fn is_true(value: &str) -> bool {
    matches!(value.to_ascii_lowercase().as_str(), "1" | "true" | "on" | "yes" | "y")
}
