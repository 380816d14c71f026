//! What a model call asks for.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Operation {
    #[default]
    Chat,
    TextCompletion,
    GenerateContent,
    Embeddings,
    Rerank,
}

impl Operation {
    pub const ALL: [Self; 5] =
        [Self::Chat, Self::TextCompletion, Self::GenerateContent, Self::Embeddings, Self::Rerank];

    /// Whether a model writes an answer, as opposed to computing vectors or ranks.
    pub fn generates(self) -> bool {
        !matches!(self, Self::Embeddings | Self::Rerank)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Chat => "chat",
            Self::TextCompletion => "text_completion",
            Self::GenerateContent => "generate_content",
            Self::Embeddings => "embeddings",
            Self::Rerank => "rerank",
        }
    }
}
