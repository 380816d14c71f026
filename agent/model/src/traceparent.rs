//! The program's own trace context, as W3C's `traceparent` header gives it.

use crate::http::Headers;
use crate::span::{SpanContext, SpanId, TraceId};

impl Headers<'_> {
    pub fn traceparent(&self) -> Option<SpanContext> {
        SpanContext::from_traceparent(self.get("traceparent")?)
    }
}

impl SpanContext {
    pub fn from_traceparent(header: &str) -> Option<Self> {
        let mut fields = header.trim().split('-');
        let mut hex = |digits: usize| {
            let field = fields.next().filter(|field| field.len() == digits && !field.starts_with('+'))?;
            u128::from_str_radix(field, 16).ok()
        };
        let (version, trace, span, _flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
        (version != 0xff && trace != 0 && span != 0)
            .then_some(Self { trace: TraceId(trace), span: SpanId(span as u64) })
    }
}
