//! The report: one HTML file with its styles, script and data.

pub mod details;

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::json::document::Document;
use crate::json::write_for_page;
use crate::recording::Recording;

const BODY: &str = include_str!("../../page/body.html");
const STYLE: &str = include_str!("../../page/style.css");
const SCRIPT: &str = concat!(
    include_str!("../../page/data.js"),
    include_str!("../../page/format.js"),
    include_str!("../../page/dom.js"),
    include_str!("../../page/grid.js"),
    include_str!("../../page/charts.js"),
    include_str!("../../page/effects.js"),
    include_str!("../../page/details.js"),
    include_str!("../../page/trace.js"),
    include_str!("../../page/lists.js"),
    include_str!("../../page/main.js"),
);

#[derive(Serialize)]
struct Data<'a> {
    title: &'a str,
    #[serde(flatten)]
    document: Document<'a>,
    pool: Vec<&'a str>,
}

/// Observed text is only ever data: the script puts it in text nodes, and the policy lets nothing else run or load.
pub fn write(recording: &Recording, title: &str, mut out: impl Write) -> io::Result<()> {
    let [script, style] = [SCRIPT, STYLE].map(|text| BASE64_STANDARD.encode(Sha256::digest(text)));
    write!(
        out,
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; img-src data:; \
         script-src 'sha256-{script}'; style-src 'sha256-{style}'; base-uri 'none'; form-action 'none'; \
         require-trusted-types-for 'script'\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <link rel=\"icon\" href=\"data:,\">\n<title>overhear</title>\n<style>{STYLE}</style>\n{BODY}\
         <script type=\"application/json\" id=\"data\">"
    )?;
    let details = &recording.details;
    write_for_page(
        &Data { title, document: Document::new(recording, Some(details)), pool: details.pool() },
        &mut out,
    )?;
    write!(out, "</script>\n<script type=\"module\">{SCRIPT}</script>\n</html>\n")
}
