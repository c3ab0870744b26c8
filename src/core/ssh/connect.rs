//! Connects and logs in, again and again until the machine is up.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use russh::client::{self, ChannelOpenHandle, Config, Handle, Handler, Msg};
use russh::keys::PublicKeyOrCertificate;
use russh::{Channel, Preferred};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::{sleep, timeout};

use super::login::log_in;
use super::{HostKey, Server, Session, SshError, Target};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// For a machine that is starting, and drops packets or accepts a connection and says nothing.
const ATTEMPT_TIME: Duration = Duration::from_secs(45);
/// A server that answers none of these for two minutes is gone.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);
const KEEPALIVES_MISSED: usize = 24;

/// Answers what one server asks of us.
pub struct Client {
    host: String,
    host_key: Option<HostKey>,
    forwarded_agent: Option<PathBuf>,
}

/// What a server is asked to prove itself with.
#[derive(Clone, Copy)]
enum Proof {
    Key,
    Certificate,
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

impl Target {
    /// Any failure is worth another try, since a new machine gets its keys and users as it starts.
    /// `failed` hears of each. Safe to cancel.
    pub async fn connect(&self, mut failed: impl FnMut(&SshError)) -> Result<Session, SshError> {
        let mut cause = "it does not answer".to_owned();
        let attempts = async {
            let mut pause = FIRST_PAUSE;
            loop {
                match timeout(ATTEMPT_TIME, self.attempt()).await {
                    Ok(Ok(session)) => return session,
                    Ok(Err(error)) => {
                        failed(&error);
                        cause = error.to_string();
                    }
                    Err(_) => {}
                }
                sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        };
        let connected = timeout(self.timeout, attempts).await;
        let (address, timeout) = (self.server.address(), self.timeout);
        connected.map_err(|_| SshError::Timeout { address, timeout, cause })
    }

    async fn attempt(&self) -> Result<Session, SshError> {
        let mut bastion = None;
        if let Some(server) = &self.bastion {
            bastion = Some(self.open(server, None, None).await.map_err(|cause| {
                SshError::Bastion { address: server.address(), cause: Box::new(cause) }
            })?);
        }
        let agent = self.agent.as_ref().map(|agent| agent.socket.clone());
        let handle = self.open(&self.server, bastion.as_ref(), agent).await?;
        Ok(Session {
            handle,
            bastion,
            platform: self.platform,
            forwards_agent: self.agent.is_some(),
        })
    }

    async fn open(
        &self,
        server: &Server,
        bastion: Option<&Handle<Client>>,
        forwarded_agent: Option<PathBuf>,
    ) -> Result<Handle<Client>, SshError> {
        let greet = async |proof| {
            let client = Client {
                host: server.host.clone(),
                host_key: server.host_key.clone(),
                forwarded_agent: forwarded_agent.clone(),
            };
            let stream = self.dial(server, bastion).await?;
            client::connect_stream(config(server, proof), stream, client).await
        };
        // The key that was given may be the server's, or its authority's.
        let mut handle = match greet(Proof::Key).await {
            Err(SshError::OtherHostKey { .. }) => greet(Proof::Certificate).await?,
            greeted => greeted?,
        };
        log_in(&mut handle, server, self.agent.as_ref()).await?;
        Ok(handle)
    }

    async fn dial(
        &self,
        server: &Server,
        bastion: Option<&Handle<Client>>,
    ) -> Result<Box<dyn Stream>, SshError> {
        if let Some(bastion) = bastion {
            let port = server.port.into();
            let channel =
                bastion.channel_open_direct_tcpip(&server.host, port, "0.0.0.0", 0).await?;
            return Ok(Box::new(channel.into_stream()));
        }
        let stream = match &self.proxy {
            Some(proxy) => proxy.connect(server).await?,
            None => TcpStream::connect((server.host.as_str(), server.port)).await?,
        };
        stream.set_nodelay(true)?;
        Ok(Box::new(stream))
    }
}

fn config(server: &Server, proof: Proof) -> Arc<Config> {
    let mut preferred = Preferred::default();
    if let Some(expected) = &server.host_key {
        preferred.key.to_mut().sort_by_key(|algorithm| !expected.is_for(algorithm));
    }
    if let Proof::Certificate = proof {
        preferred.host_key_certificates = preferred.key.clone();
    }
    let mut config = Config::default();
    config.preferred = preferred;
    config.keepalive_interval = Some(KEEPALIVE_INTERVAL);
    config.keepalive_max = KEEPALIVES_MISSED;
    Arc::new(config)
}

impl Handler for Client {
    type Error = SshError;

    async fn check_server_key(&mut self, key: &PublicKeyOrCertificate) -> Result<bool, SshError> {
        self.host_key.iter().try_for_each(|expected| expected.check(&self.host, key))?;
        Ok(true)
    }

    async fn server_channel_open_agent_forward(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut client::Session,
    ) -> Result<(), SshError> {
        // Dropping `reply` refuses the channel.
        let Some(socket) = &self.forwarded_agent else { return Ok(()) };
        let Ok(mut agent) = UnixStream::connect(socket).await else { return Ok(()) };
        reply.accept().await;
        tokio::spawn(async move {
            tokio::io::copy_bidirectional(&mut channel.into_stream(), &mut agent).await
        });
        Ok(())
    }
}
