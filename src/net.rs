//! The starting point of every HTTP client, so that all follow their stack's environment.

use std::time::Duration;

use reqwest::{ClientBuilder, NoProxy, Proxy};

use crate::environment::Environment;

/// Chooses the one TLS implementation. Needed before any client is built; harmless to repeat.
pub fn install_crypto() {
    // Fails only if it has been done before.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
}

/// A client that takes its proxies from `env` and gives up on a silent server.
pub fn http_client(env: &Environment) -> Result<ClientBuilder, reqwest::Error> {
    install_crypto();
    let either = |name: &str| env.get(name).or_else(|| env.get(&name.to_lowercase()));
    // Go's clients never send loopback traffic to a proxy.
    let direct = format!("localhost,127.0.0.0/8,::1,{}", either("NO_PROXY").unwrap_or_default());
    let mut builder = reqwest::Client::builder()
        .no_proxy()
        .user_agent(concat!("undrift/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(30))
        .read_timeout(Duration::from_secs(60));
    if let Some(url) = either("HTTP_PROXY") {
        builder = builder.proxy(Proxy::http(url)?.no_proxy(NoProxy::from_string(&direct)));
    }
    if let Some(url) = either("HTTPS_PROXY") {
        builder = builder.proxy(Proxy::https(url)?.no_proxy(NoProxy::from_string(&direct)));
    }
    Ok(builder)
}
