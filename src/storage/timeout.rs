//! An idle timeout for object store requests.
//!
//! The `timeout` setting of `object_store` (30 seconds by default) limits a whole request, including its body, which
//! fails large transfers on slow connections. Here it limits the time during which a server sends no data.

use std::io;
use std::time::Duration;

use async_trait::async_trait;
use futures::stream;
use http_body_util::{BodyExt, StreamBody};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody, HttpService,
    ReqwestConnector,
};
use object_store::{ClientConfigKey, ClientOptions};
use tokio::time::error::Elapsed;
use tokio::time::timeout;

/// Upload progress is not observable, so the timeout is extended by the duration of the upload at this rate.
const MIN_UPLOAD_BYTES_PER_SECOND: usize = 64 << 10;

#[derive(Debug)]
pub struct IdleTimeoutConnector;

impl HttpConnector for IdleTimeoutConnector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let setting = options.get_config_value(&ClientConfigKey::Timeout);
        match setting.and_then(|text| humantime::parse_duration(&text).ok()) {
            Some(idle_timeout) => {
                let client = ReqwestConnector::default().connect(&options.clone().with_timeout_disabled())?;
                Ok(HttpClient::new(IdleTimeoutClient { client, idle_timeout }))
            }
            // The default connector reports the invalid setting.
            None => ReqwestConnector::default().connect(options),
        }
    }
}

#[derive(Debug)]
struct IdleTimeoutClient {
    client: HttpClient,
    idle_timeout: Duration,
}

#[async_trait]
impl HttpService for IdleTimeoutClient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let idle_timeout = self.idle_timeout;
        let upload_time = Duration::from_secs((request.body().content_length() / MIN_UPLOAD_BYTES_PER_SECOND) as u64);
        let response = timeout(idle_timeout.saturating_add(upload_time), self.client.execute(request));
        Ok(response.await.map_err(create_timeout_error)??.map(|body| {
            let frames = stream::try_unfold(body, move |mut body| async move {
                let frame = timeout(idle_timeout, body.frame()).await.map_err(create_timeout_error)?.transpose()?;
                Ok(frame.map(|frame| (frame, body)))
            });
            HttpResponseBody::new(StreamBody::new(frames))
        }))
    }
}

fn create_timeout_error(_: Elapsed) -> HttpError {
    HttpError::new(HttpErrorKind::Timeout, io::Error::from(io::ErrorKind::TimedOut))
}
