//! Supports web servers that send a file without a `Content-Length`, which `object_store` requires.

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService};

use super::timeout::IdleTimeoutConnector;

/// Reports a download of unknown length as an object of size 0 without an ETag or a modification time. The caller
/// must read the body to its end.
#[derive(Debug)]
pub struct WebConnector;

impl HttpConnector for WebConnector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(WebClient(IdleTimeoutConnector.connect(options)?)))
    }
}

#[derive(Debug)]
struct WebClient(HttpClient);

#[async_trait]
impl HttpService for WebClient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_download = request.method() == "GET";
        let mut response = self.0.execute(request).await?;
        let headers = response.headers_mut();
        if is_download && !headers.contains_key("content-length") {
            headers.insert("content-length", 0.into());
            // With an ETag, `object_store` would resume an interrupted download up to that length.
            headers.remove("etag");
            headers.remove("last-modified");
        }
        Ok(response)
    }
}
