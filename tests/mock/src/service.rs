//! Routes HTTP requests.

use std::io::{self, Read};
use std::sync::Arc;

use anyhow::Result;
use futures_util::{Stream, TryStreamExt, stream};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, UPGRADE};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, Version};
use serde_json::{Value, json};

use crate::provider::{self, Content, Provider};
use crate::server::Body;
use crate::{api, websocket};

pub async fn serve(provider: Arc<Provider>, request: Request<Incoming>) -> Response<Body> {
    route(provider, request).await.unwrap_or_else(|error| {
        let mut response = Response::new(whole(error.to_string()));
        *response.status_mut() = hyper::StatusCode::BAD_REQUEST;
        response
    })
}

async fn route(provider: Arc<Provider>, request: Request<Incoming>) -> Result<Response<Body>> {
    if request
        .headers()
        .get(UPGRADE)
        .is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
    {
        if provider.options.no_websocket {
            return Ok(Response::builder().status(426).body(whole(""))?);
        }
        return Ok(websocket::accept(provider, request)?.map(|_| whole("")));
    }

    let (head, body) = request.into_parts();
    let body = decompress(header(&head, CONTENT_ENCODING.as_str()), body.collect().await?.to_bytes())?;
    let path = head.uri.path();
    if provider.options.verbose {
        eprintln!("mock: {} {path} {}", head.method, String::from_utf8_lossy(&body));
    }
    let Some(api) = api::for_path(path).filter(|_| head.method == Method::POST) else {
        return other(&provider, &head, &body);
    };
    let transport = if head.version == Version::HTTP_2 { "h2" } else { "http/1.1" };
    let reply = provider
        .respond(provider::Request { api, transport, path, attempt: attempt(&head), body: &body })
        .await;

    let mut response = Response::builder().status(reply.status);
    for (name, value) in reply.headers {
        response = response.header(name, value);
    }
    Ok(match reply.content {
        Content::Whole(value) => {
            response.header(CONTENT_TYPE, "application/json").body(whole(value.to_string()))?
        }
        Content::Stream(events) => {
            response.header(CONTENT_TYPE, api.stream_type()).body(streamed(events.play()))?
        }
    })
}

/// What agents ask for beside model calls, and the mock's own pages.
fn other(provider: &Provider, head: &Parts, body: &[u8]) -> Result<Response<Body>> {
    let path = head.uri.path();
    if path == "/ledger" {
        return json_response(200, serde_json::to_value(provider.ledger())?);
    }
    provider.note_other(format!("{} {path}", head.method));
    if let Some(size) = path.strip_prefix("/download/") {
        return download(size.parse()?, head.uri.query() == Some("chunked"));
    }
    match path.rsplit(['/', ':']).next() {
        Some("count_tokens") => json_response(200, json!({"input_tokens": body.len() / 4})),
        Some("countTokens") => json_response(200, json!({"totalTokens": body.len() / 4})),
        Some("models") => {
            json_response(200, json!({"object": "list", "data": [], "models": [], "has_more": false}))
        }
        _ => json_response(404, json!({"error": {"type": "not_found_error", "message": "No such path."}})),
    }
}

fn download(size: usize, chunked: bool) -> Result<Response<Body>> {
    static BLOCK: [u8; 1 << 16] = [b'x'; 1 << 16];
    let blocks = (0..size).step_by(BLOCK.len());
    let blocks = blocks.map(move |sent| Ok(Bytes::from_static(&BLOCK[..BLOCK.len().min(size - sent)])));
    let mut response = Response::builder().header(CONTENT_TYPE, "application/octet-stream");
    if !chunked {
        response = response.header(CONTENT_LENGTH, size);
    }
    Ok(response.body(streamed(stream::iter(blocks)))?)
}

fn attempt(head: &Parts) -> u64 {
    let stainless = header(head, "x-stainless-retry-count").parse::<u64>().map(|retries| retries + 1);
    let mut aws = header(head, "amz-sdk-request").split(';');
    stainless
        .ok()
        .or_else(|| aws.find_map(|field| field.trim().strip_prefix("attempt=")?.parse().ok()))
        .unwrap_or(1)
}

fn decompress(encoding: &str, body: Bytes) -> io::Result<Bytes> {
    let mut plain = Vec::new();
    match encoding {
        "gzip" => flate2::read::GzDecoder::new(&*body).read_to_end(&mut plain)?,
        "zstd" => zstd::Decoder::new(&*body)?.read_to_end(&mut plain)?,
        _ => return Ok(body),
    };
    Ok(plain.into())
}

fn header<'a>(head: &'a Parts, name: &str) -> &'a str {
    head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn json_response(status: u16, value: Value) -> Result<Response<Body>> {
    Ok(Response::builder()
        .status(status)
        .header(CONTENT_TYPE, "application/json")
        .body(whole(value.to_string()))?)
}

fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(io::Error::other).boxed_unsync()
}

fn streamed(pieces: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Body {
    StreamBody::new(pieces.map_ok(Frame::data)).boxed_unsync()
}
