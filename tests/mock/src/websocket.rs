//! The Responses API over WebSocket, with permessage-deflate if the client offers it.

use std::pin::pin;
use std::sync::Arc;

use anyhow::Result;
use futures_util::{SinkExt, StreamExt};
use hyper::Request;
use hyper::body::{Bytes, Incoming};
use yawc::frame::{Frame, OpCode};
use yawc::{HttpResponse, Options, UpgradeFut, WebSocket};

use crate::api::Responses;
use crate::provider::{self, Content, Provider};

pub fn accept(provider: Arc<Provider>, mut request: Request<Incoming>) -> Result<HttpResponse> {
    const LARGEST: usize = 256 << 20;
    let options = Options::default().with_low_latency_compression().with_limits(LARGEST, LARGEST);
    let (response, upgrade) = WebSocket::upgrade_with_options(&mut request, options)?;
    tokio::spawn(converse(provider, request.uri().path().to_owned(), upgrade));
    Ok(response)
}

async fn converse(provider: Arc<Provider>, path: String, upgrade: UpgradeFut) -> Result<()> {
    let mut socket = upgrade.await?;
    while let Some(frame) = socket.next().await {
        if frame.opcode() != OpCode::Text {
            continue;
        }
        let body = frame.payload();
        if provider.options.verbose {
            eprintln!("mock: WebSocket {path} {}", String::from_utf8_lossy(body));
        }
        let request =
            provider::Request { api: &Responses, transport: "websocket", path: &path, attempt: 1, body };
        let response = provider.respond(request).await;
        match response.content {
            Content::Whole(mut error) => {
                error["type"] = "error".into();
                error["status"] = response.status.into();
                socket.send(Frame::text(error.to_string())).await?;
            }
            Content::Stream(events) => {
                let mut events = pin!(events.play());
                while let Some(event) = events.next().await {
                    socket.send(Frame::text(data(&event?))).await?;
                }
            }
        }
    }
    Ok(())
}

/// A message is the JSON of the SSE event.
fn data(event: &Bytes) -> Bytes {
    let start = event.iter().position(|&byte| byte == b'{').unwrap_or(0);
    event.slice_ref(event[start..].trim_ascii_end())
}
