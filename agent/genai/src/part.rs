//! The parts of a message in any API, and the content blocks that many APIs spell alike.

use overhear_json::{Json, Str};

#[derive(Clone, Copy)]
pub enum Part<'a> {
    Text(Str<'a>),
    Reasoning(Str<'a>),
    Media(Attachment<'a>),
    /// Of a tool that the client runs. `arguments` is a value, or a string that holds one.
    Call {
        id: Str<'a>,
        name: Str<'a>,
        arguments: Json<'a>,
    },
    Result {
        id: Str<'a>,
        name: Str<'a>,
        value: Json<'a>,
        failed: bool,
    },
    /// Anything else, such as the work of the provider's own tools.
    Other(Json<'a>),
}

#[derive(Clone, Copy)]
pub struct Attachment<'a> {
    pub modality: &'static str,
    pub mime_type: Str<'a>,
    pub source: Source,
    pub value: Str<'a>,
}

#[derive(Clone, Copy)]
pub enum Source {
    Base64,
    Uri,
    File,
}

impl Part<'_> {
    /// Text counts as decoded, and anything else as it was sent.
    pub fn size(self) -> u64 {
        let size = match self {
            Self::Text(text) | Self::Reasoning(text) => text.normal().1,
            Self::Media(attachment) => attachment.value.raw().len(),
            Self::Call { name, arguments, .. } if arguments.is_string() => {
                name.raw().len() + arguments.str().normal().1
            }
            Self::Call { name, arguments, .. } => name.raw().len() + arguments.raw().len(),
            Self::Result { value, .. } | Self::Other(value) => value.raw().len(),
        };
        size as u64
    }
}

/// Takes the parts of a request's or a response's message.
pub trait Parts {
    fn push(&mut self, part: Part<'_>);

    /// Takes content that is a string, a block, or a list of them.
    fn content(&mut self, content: Json<'_>, read: fn(Json<'_>) -> Part<'_>) {
        for block in content.each() {
            self.push(if block.is_string() { Part::Text(block.str()) } else { read(block) });
        }
    }
}

/// Reads a block of text, reasoning or media by its `type`.
pub fn typed(block: Json<'_>) -> Part<'_> {
    match block.word("type") {
        b"text" | b"input_text" | b"output_text" => Part::Text(block.get("text").str()),
        b"refusal" => Part::Text(block.get("refusal").str()),
        b"thinking" => {
            // Mistral nests a list of text blocks here.
            let thinking = block.get("thinking");
            Part::Reasoning(thinking.str().or(thinking.first().get("text").str()))
        }
        b"reasoning" | b"summary_text" | b"reasoning_text" => Part::Reasoning(block.get("text").str()),
        b"output_audio" | b"audio" if block.has("transcript") => Part::Text(block.get("transcript").str()),
        b"image" | b"image_url" | b"input_image" => media("image", block),
        b"audio" | b"audio_url" | b"input_audio" => media("audio", block),
        b"video" | b"video_url" | b"input_video" => media("video", block),
        b"document" | b"document_url" | b"file" | b"input_file" => media("document", block),
        _ => Part::Other(block),
    }
}

/// Reads a block that holds media, or whose only object does.
pub fn media<'a>(modality: &'static str, block: Json<'a>) -> Part<'a> {
    let inner =
        block.fields().filter(|(key, _)| *key != b"cache_control").flat_map(|(_, value)| value.fields());
    let (mut mime_type, mut found) = (Str::default(), None);
    for (key, value) in block.fields().chain(inner).filter(|(_, value)| value.is_string()) {
        let source = match key {
            b"media_type" | b"mime_type" | b"mimeType" => {
                mime_type = value.str();
                continue;
            }
            b"data" | b"bytes" | b"file_data" | b"audio" => Source::Base64,
            b"url" | b"uri" | b"image_url" | b"file_url" | b"document_url" => Source::Uri,
            b"fileUri" | b"file_uri" => Source::Uri,
            b"file_id" => Source::File,
            _ => continue,
        };
        found = Some((source, value.str()));
    }
    let Some((mut source, mut value)) = found.filter(|_| block.get("source").word("type") != b"text") else {
        return Part::Other(block);
    };
    if let Some((kind, data)) = data_url(value.raw()) {
        (source, mime_type, value) = (Source::Base64, Str::new(kind), Str::new(data));
    }
    let stated =
        ["image", "audio", "video"].into_iter().find(|kind| mime_type.raw().starts_with(kind.as_bytes()));
    Part::Media(Attachment { modality: stated.unwrap_or(modality), mime_type, source, value })
}

fn data_url(url: &[u8]) -> Option<(&[u8], &[u8])> {
    let rest = url.strip_prefix(b"data:")?;
    let (head, data) = rest.split_at(rest.iter().take(256).position(|&byte| byte == b',')?);
    Some((head.strip_suffix(b";base64")?, data.get(1..)?))
}
