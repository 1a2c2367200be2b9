//! Clients of the API server. Each bounds its requests, and waits when the API server asks it to.

use std::time::Duration;

use hyper::{Request, Response, StatusCode, header::RETRY_AFTER};
use kube::{Client, Config, client::Body};

use crate::watch::WATCH_SECONDS;

/// As many as client-go makes.
const MOST_RETRIES: usize = 10;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);

/// Connects. A 429 is retried after its `Retry-After`; callers retry other failures with their own backoff.
pub fn connect(config: Config) -> kube::Result<Client> {
    connect_with(config, || Ok(()), || {})
}

/// The same, for a caller that wants to know of each request that succeeds.
pub fn observed(config: Config, on_success: impl Fn() + Clone + Send + Sync + 'static) -> kube::Result<Client> {
    connect_with(config, || Ok(()), on_success)
}

/// The same, but `permit` is asked just before each request and each retry, and its error fails the request.
pub fn guarded(
    config: Config,
    permit: impl Fn() -> Result<(), &'static str> + Clone + Send + Sync + 'static,
) -> kube::Result<Client> {
    connect_with(config, permit, || {})
}

fn connect_with(
    mut config: Config,
    permit: impl Fn() -> Result<(), &'static str> + Clone + Send + Sync + 'static,
    on_success: impl Fn() + Clone + Send + Sync + 'static,
) -> kube::Result<Client> {
    config.connect_timeout = Some(Duration::from_secs(5));
    config.read_timeout = Some(Duration::from_secs(u64::from(WATCH_SECONDS) + 10));
    // kube's own policy also retries a 503 or 504, for minutes, which would hold a worker and hide an outage.
    config.default_retry = false;
    let namespace = config.default_namespace.clone();
    let inner = Client::try_from(config)?;
    let service = tower::service_fn(move |request| {
        let inner = inner.clone();
        let permit = permit.clone();
        let on_success = on_success.clone();
        async move {
            let attempt = |request| async {
                permit().map_err(|refusal| kube::Error::Service(refusal.into()))?;
                inner.send(request).await
            };
            let response = send_patiently(request, attempt).await?;
            if response.status().is_success() {
                on_success();
            }
            Ok::<_, kube::Error>(response)
        }
    });
    Ok(Client::new(service, namespace))
}

async fn send_patiently<F>(request: Request<Body>, attempt: impl Fn(Request<Body>) -> F) -> kube::Result<Response<Body>>
where
    F: Future<Output = kube::Result<Response<Body>>>,
{
    let (head, body) = request.into_parts();
    for _ in 0..MOST_RETRIES {
        let Some(body) = body.try_clone() else { break };
        let response = attempt(Request::from_parts(head.clone(), body)).await?;
        if response.status() != StatusCode::TOO_MANY_REQUESTS {
            return Ok(response);
        }
        let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        drop(response);
        tokio::time::sleep(Duration::from_secs(seconds.unwrap_or(1)).min(LONGEST_RETRY_AFTER)).await;
    }
    attempt(Request::from_parts(head, body)).await
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use tokio::time::Instant;

    use super::*;

    /// The last status, and the second at which each attempt was made.
    async fn attempts(replies: &[(u16, &str)]) -> (u16, Vec<u64>) {
        let start = Instant::now();
        let times = RefCell::new(Vec::new());
        let attempt = async |request: Request<Body>| {
            assert_eq!(request.into_body().collect_bytes().await.unwrap(), "body");
            let (status, wait) = replies[times.borrow().len().min(replies.len() - 1)];
            times.borrow_mut().push(start.elapsed().as_secs());
            Ok(Response::builder().status(status).header(RETRY_AFTER, wait).body(Body::empty()).unwrap())
        };
        let response = send_patiently(Request::new(b"body".to_vec().into()), attempt).await.unwrap();
        (response.status().as_u16(), times.take())
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_429_is_retried_after_its_retry_after_and_within_bounds() {
        assert_eq!(attempts(&[(429, "7"), (429, "soon"), (429, "9999"), (201, "")]).await, (201, vec![0, 7, 8, 68]));
        assert_eq!(attempts(&[(429, "1")]).await, (429, Vec::from_iter(0..=10)));
        assert_eq!(attempts(&[(503, "1")]).await, (503, vec![0]));
    }
}
