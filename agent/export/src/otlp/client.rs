//! Connections to a receiver, and opentelemetry-otlp's exporters on top of them.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use opentelemetry_otlp::{
    LogExporter, MetricExporter, Protocol, RetryPolicy, SpanExporter, WithExportConfig, WithHttpConfig,
    WithTonicConfig,
};
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::logs::{LogBatch, LogExporter as _};
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use opentelemetry_sdk::trace::SpanExporter as _;
use overhear_model::process::Service;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use super::config::{Pem, Receiver};
use crate::error::root_cause;
use crate::item::Item;
use crate::mapping::{log_records, resource, span_data};
use crate::queue::MAX_REQUEST;
use crate::{Dialect, Error};

/// The exporter's timeout spans all its retries, so the limit on one request is set on the connection.
const NO_DEADLINE: Duration = Duration::from_secs(u32::MAX as u64);

pub struct Client {
    pub receiver: Receiver,
    pub connection: Connection,
    pub retries: RetryPolicy,
}

pub enum Connection {
    Grpc(Channel),
    Http(reqwest::Client),
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but aws-lc needs more than Rust to build"
)]
pub fn use_ring() {
    _ = rustls::crypto::ring::default_provider().install_default();
}

impl Receiver {
    /// Sends nothing yet. Needs a runtime.
    pub fn connect(&self) -> Result<Client, Error> {
        use_ring();
        self.authorities
            .iter()
            .chain(self.identity.iter().map(|(chain, _)| chain))
            .try_for_each(certificates)?;
        if let Some((_, key)) = &self.identity {
            let problem =
                |_| Error::setting(&key.setting, "expected a PEM file with an unencrypted private key");
            PrivateKeyDer::from_pem_slice(&key.bytes).map_err(problem)?;
        }
        let connection = match self.protocol {
            Protocol::Grpc => self.grpc().map(Connection::Grpc).map_err(|error| root_cause(&error)),
            _ => self.http().map(Connection::Http).map_err(|error| root_cause(&error)),
        };
        let connection = connection.map_err(|cause| Error::Receiver {
            endpoint: self.name(),
            problem: format!(
                "cannot be used: {cause}; check --otlp-certificate and the client's certificate and key"
            ),
        })?;
        let retries = RetryPolicy::recommended()
            .with_max_retries(usize::MAX)
            .with_initial_delay(Duration::from_millis(100))
            .with_max_delay(Duration::from_secs(2));
        Ok(Client { receiver: self.clone(), connection, retries })
    }

    fn grpc(&self) -> Result<Channel, tonic::transport::Error> {
        let mut endpoint = Endpoint::from_shared(self.url.origin().ascii_serialization())?;
        if self.url.scheme() == "https" {
            let mut tls = match &self.authorities {
                Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(&pem.bytes)),
                None => ClientTlsConfig::new().with_native_roots(),
            };
            if let Some((chain, key)) = &self.identity {
                tls = tls.identity(Identity::from_pem(&chain.bytes, &key.bytes));
            }
            endpoint = endpoint.tls_config(tls.timeout(self.timeout))?;
        }
        // Pings go out only while a request waits. They end a connection whose peer has vanished.
        let endpoint = endpoint.http2_keep_alive_interval(self.timeout).keep_alive_timeout(self.timeout);
        Ok(endpoint.timeout(self.timeout).connect_timeout(self.timeout).connect_lazy())
    }

    fn http(&self) -> reqwest::Result<reqwest::Client> {
        // A redirect would carry the user's headers to another host.
        let mut client =
            reqwest::Client::builder().timeout(self.timeout).redirect(reqwest::redirect::Policy::none());
        let host = self.url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        if host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
            client = client.no_proxy();
        }
        if let Some(pem) = &self.authorities {
            client = client.tls_certs_only(reqwest::Certificate::from_pem_bundle(&pem.bytes)?);
        } else if self.url.scheme() == "http" {
            // Spares reading the system's certificates, which a small image may not even have.
            client = client.tls_certs_only([]);
        }
        if let Some((chain, key)) = &self.identity {
            client =
                client.identity(reqwest::Identity::from_pem(&[&chain.bytes[..], &key.bytes].join(&b'\n'))?);
        }
        client.build()
    }
}

/// Builds an exporter on the client's connection. One holds one resource, so each request gets its own.
macro_rules! exporter {
    ($kind:ty, $client:expr) => {{
        let Client { receiver, connection, retries } = $client;
        macro_rules! finish {
            ($builder:expr) => {{
                let builder = $builder.with_timeout(NO_DEADLINE).with_retry_policy(retries.clone());
                match receiver.compression {
                    Some(compression) => builder.with_compression(compression).build(),
                    None => builder.build(),
                }
            }};
        }
        let built = match connection {
            Connection::Grpc(channel) => {
                finish!(<$kind>::builder().with_tonic().with_channel(channel.clone()))
            }
            Connection::Http(client) => finish!(
                <$kind>::builder()
                    .with_http()
                    .with_http_client(client.clone())
                    .with_endpoint(receiver.url.as_str())
                    .with_protocol(receiver.protocol)
                    .with_max_request_body_size(MAX_REQUEST)
            ),
        };
        built.map_err(|error| OTelSdkError::InternalFailure(error.to_string()))?
    }};
}

impl Client {
    pub async fn spans(&self, service: &Service, items: &[Arc<Item>], dialect: Dialect) -> OTelSdkResult {
        let mut exporter = exporter!(SpanExporter, self);
        exporter.set_resource(&resource(service));
        exporter.export(span_data(items, dialect)).await
    }

    pub async fn logs(&self, service: &Service, items: &[Arc<Item>], dialect: Dialect) -> OTelSdkResult {
        let mut exporter = exporter!(LogExporter, self);
        exporter.set_resource(&resource(service));
        let (records, scope) = (log_records(items, dialect), dialect.scope());
        let records: Vec<_> = records.iter().map(|record| (record, &scope)).collect();
        exporter.export(LogBatch::new(&records)).await
    }

    pub async fn metrics(&self, metrics: &ResourceMetrics) -> OTelSdkResult {
        exporter!(MetricExporter, self).export(metrics).await
    }
}

fn certificates(pem: &Pem) -> Result<(), Error> {
    match CertificateDer::pem_slice_iter(&pem.bytes).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(()),
        _ => Err(Error::setting(&pem.setting, "expected a PEM file with at least one certificate")),
    }
}
