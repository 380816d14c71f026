//! Where each signal goes and how, from the flags and the `OTEL_EXPORTER_OTLP_*` variables.

use std::path::PathBuf;
use std::time::Duration;

use opentelemetry_otlp::{Compression, Protocol};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use super::Signal;
use crate::settings::variable;
use crate::{Error, Settings};

const GRPC_PORT: u16 = 4317;
const EXAMPLE: &str = "expected a URL such as http://localhost:4318, or http://localhost:4317 for gRPC";

pub struct Receivers {
    pub traces: Option<Receiver>,
    pub logs: Option<Receiver>,
    pub metrics: Option<Receiver>,
}

#[derive(Clone)]
pub struct Receiver {
    /// With the signal's path, for HTTP.
    pub url: Url,
    pub protocol: Protocol,
    pub compression: Option<Compression>,
    pub timeout: Duration,
    pub headers: HeaderMap,
    pub authorities: Option<Pem>,
    /// A certificate chain and its key.
    pub identity: Option<(Pem, Pem)>,
}

#[derive(Clone)]
pub struct Pem {
    pub setting: String,
    pub path: PathBuf,
    pub bytes: Vec<u8>,
}

impl Receivers {
    pub fn resolve(settings: &Settings) -> Result<Self, Error> {
        let resolve = |signal| Source { signal, environment: &variable }.receiver(settings);
        let logs = if settings.content_mode().in_events() { resolve(Signal::Logs)? } else { None };
        Ok(Self { traces: resolve(Signal::Traces)?, logs, metrics: resolve(Signal::Metrics)? })
    }

    pub fn get(&self, signal: Signal) -> Option<&Receiver> {
        match signal {
            Signal::Traces => self.traces.as_ref(),
            Signal::Logs => self.logs.as_ref(),
            Signal::Metrics => self.metrics.as_ref(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.traces.is_none() && self.logs.is_none() && self.metrics.is_none()
    }
}

impl Receiver {
    /// The files that its certificates and key were read from.
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        let identity = self.identity.iter().flat_map(|(chain, key)| [chain, key]);
        self.authorities.iter().chain(identity).map(|pem| pem.path.clone())
    }

    /// Without the query, which can hold a key.
    pub fn name(&self) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.url.path().trim_end_matches('/'))
    }
}

/// A value, and the flag or variable that it came from.
struct Setting {
    name: String,
    value: String,
    for_one_signal: bool,
}

impl Setting {
    fn error(&self, problem: impl std::fmt::Display) -> Error {
        Error::setting(&self.name, problem)
    }

    fn pem(self) -> Result<Pem, Error> {
        let bytes = std::fs::read(&self.value);
        let bytes = bytes.map_err(|error| self.error(format!("cannot read {}: {error}", self.value)))?;
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec();
        Ok(Pem { setting: self.name, path: self.value.into(), bytes })
    }
}

struct Source<'a> {
    signal: Signal,
    environment: &'a dyn Fn(&str) -> Option<String>,
}

impl Source<'_> {
    fn receiver(&self, settings: &Settings) -> Result<Option<Receiver>, Error> {
        let switch = format!("OTEL_{}_EXPORTER", self.signal.name().to_uppercase());
        let off = (self.environment)(&switch).is_some_and(|value| value.eq_ignore_ascii_case("none"));
        let Some(endpoint) = self.get("ENDPOINT", "--otlp", &settings.otlp).filter(|_| !off) else {
            return Ok(None);
        };
        let protocol = self.get("PROTOCOL", "--otlp-protocol", &settings.otlp_protocol).map(|it| {
            match it.value.to_ascii_lowercase().as_str() {
                "grpc" => Ok(Protocol::Grpc),
                "http/protobuf" | "http" => Ok(Protocol::HttpBinary),
                "http/json" => Ok(Protocol::HttpJson),
                _ => Err(it.error("expected grpc, http/protobuf or http/json")),
            }
        });
        let (url, protocol) = self.locate(&endpoint, protocol.transpose()?)?;
        let compression = match self.get("COMPRESSION", "--otlp-compression", &settings.otlp_compression) {
            Some(it) if it.value.eq_ignore_ascii_case("gzip") => Some(Compression::Gzip),
            Some(it) if !it.value.eq_ignore_ascii_case("none") => {
                return Err(it.error("expected gzip or none"));
            }
            _ => None,
        };
        let timeout = match self.get("TIMEOUT", "--otlp-timeout", &settings.otlp_timeout) {
            Some(it) => milliseconds(&it.name, &it.value)?,
            None => Duration::from_secs(10),
        };
        let chain =
            self.get("CLIENT_CERTIFICATE", "--otlp-client-certificate", &settings.otlp_client_certificate);
        let identity = match (chain, self.get("CLIENT_KEY", "--otlp-client-key", &settings.otlp_client_key)) {
            (Some(chain), Some(key)) => Some((chain.pem()?, key.pem()?)),
            (Some(one), None) | (None, Some(one)) => {
                return Err(
                    one.error("mutual TLS needs both --otlp-client-certificate and --otlp-client-key")
                );
            }
            (None, None) => None,
        };
        let authorities = self.get("CERTIFICATE", "--otlp-certificate", &settings.otlp_certificate);
        let authorities = authorities.map(Setting::pem).transpose()?;
        if url.scheme() == "http" && (identity.is_some() || authorities.is_some()) {
            return Err(
                endpoint.error("certificates are set, but http:// would send in the clear; use https://")
            );
        }
        let headers = self.get("HEADERS", "", &None).map(|it| headers(&it)).transpose()?.unwrap_or_default();
        Ok(Some(Receiver { url, protocol, compression, timeout, headers, authorities, identity }))
    }

    /// A flag, else the signal's variable, else the general one.
    fn get(&self, suffix: &str, flag: &str, given: &Option<String>) -> Option<Setting> {
        let read = |name: String, for_one_signal| {
            (self.environment)(&name).map(|value| Setting { name, value, for_one_signal })
        };
        let general = read(format!("OTEL_EXPORTER_OTLP_{suffix}"), false);
        // clap fills a flag in from the general variable, which must not then beat the signal's.
        let given = given.as_deref().map(str::trim).filter(|value| !value.is_empty());
        let given = given.filter(|value| general.as_ref().is_none_or(|general| general.value != *value));
        given
            .map(|value| Setting { name: flag.to_owned(), value: value.to_owned(), for_one_signal: false })
            .or_else(|| {
                read(format!("OTEL_EXPORTER_OTLP_{}_{suffix}", self.signal.name().to_uppercase()), true)
            })
            .or(general)
    }

    fn locate(&self, endpoint: &Setting, protocol: Option<Protocol>) -> Result<(Url, Protocol), Error> {
        // Only gRPC endpoints may come without a scheme.
        let scheme = match self.get("INSECURE", "", &None) {
            _ if endpoint.value.contains("://") || protocol != Some(Protocol::Grpc) => "",
            Some(insecure) if insecure.value.eq_ignore_ascii_case("true") => "http://",
            _ => "https://",
        };
        let url = Url::parse(&format!("{scheme}{}", endpoint.value)).ok();
        let url = url.filter(|url| {
            matches!(url.scheme(), "http" | "https") && url.as_str().parse::<hyper::Uri>().is_ok()
        });
        let mut url = url.ok_or_else(|| endpoint.error(EXAMPLE))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(endpoint.error("put credentials in OTEL_EXPORTER_OTLP_HEADERS, not in the URL"));
        }
        let usual = if url.port() == Some(GRPC_PORT) { Protocol::Grpc } else { Protocol::HttpBinary };
        let protocol = protocol.unwrap_or(usual);
        if protocol == Protocol::Grpc {
            url.set_path("");
        } else if !endpoint.for_one_signal {
            // Many backends' guides give the URL with the path for traces.
            let base = url.path().trim_end_matches('/').trim_end_matches("/v1/traces");
            url.set_path(&format!("{base}/v1/{}", self.signal.name()));
        }
        Ok((url, protocol))
    }
}

pub fn milliseconds(name: &str, value: &str) -> Result<Duration, Error> {
    let count = value.parse::<u32>().ok().filter(|count| *count > 0);
    let count =
        count.ok_or_else(|| Error::setting(name, "expected milliseconds above zero, such as 10000"))?;
    Ok(Duration::from_millis(count.into()))
}

/// The exporter reads the same variable itself, but passes over a bad entry in silence.
fn headers(setting: &Setting) -> Result<HeaderMap, Error> {
    let parse = |entry: &str| {
        let (name, value) = entry.split_once('=').filter(|(_, value)| !value.trim().is_empty())?;
        let value = HeaderValue::from_str(&percent_decode_str(value.trim()).decode_utf8().ok()?).ok()?;
        Some((HeaderName::try_from(name.trim()).ok()?, value))
    };
    let entries = setting.value.split(',').filter(|entry| !entry.trim().is_empty()).zip(1..);
    let problem = |n: u32| format!("entry {n} is not NAME=VALUE; separate entries by commas, without quotes");
    entries.map(|(entry, n)| parse(entry).ok_or_else(|| setting.error(problem(n)))).collect()
}
