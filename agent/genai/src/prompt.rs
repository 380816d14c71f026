//! What a request says, as each API's module reports it.

use std::sync::Arc;

use overhear_estimate::Kind;
use overhear_json::{Json, Str};
use overhear_model::call::{Author, Clues, Detail, Inference, Operation};
use overhear_model::estimate::RequestBytes;
use overhear_model::hash::Hash;
use overhear_model::heap_size;

use crate::actions::{self, Lessons};
use crate::capture::Capture;
use crate::context::{Context, Origin};
use crate::digest::Digest;
use crate::estimate::Uncounted;
use crate::headers::Identity;
use crate::history::History;
use crate::part::{Part, Parts};
use crate::tool_choice;

pub struct Prompt {
    /// The request's side of the call.
    pub inference: Inference,
    pub clues: Clues,
    pub identity: Identity,
    /// Where the body decides it, not the API.
    pub operation: Option<Operation>,
    /// It only warms a cache or loads a model.
    pub prewarm: bool,
    /// Whether the API's call ids come back as they were sent.
    pub trust_ids: bool,
    digest: Arc<Digest>,
    history: History,
    role: Role,
    system: Option<Hash>,
    tools: Option<Hash>,
    /// How many of them the client runs.
    client_tools: usize,
    body: Option<Hash>,
    capture: Option<Box<Capture>>,
    uncounted: Uncounted,
    /// Those of the turns are in `history`.
    bytes: RequestBytes,
    /// The server adds to the prompt from what it has stored.
    uses_stored_context: bool,
}

heap_size!(Prompt { history, capture });

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    System,
    User,
    Assistant,
}

/// A tool that a request offers.
#[derive(Clone, Copy, Default)]
pub struct Offer<'a> {
    /// Empty for a function.
    pub kind: Str<'a>,
    /// The object with its name, description and schema.
    pub definition: Json<'a>,
    /// The provider runs it itself.
    pub hosted: bool,
}

impl Role {
    pub fn of(message: Json<'_>) -> Self {
        match message.word("role") {
            b"assistant" | b"model" | b"CHATBOT" | b"Chatbot" | b"chatbot" | b"MODEL" => Self::Assistant,
            b"system" | b"developer" | b"SYSTEM" | b"System" => Self::System,
            _ => Self::User,
        }
    }
}

impl Prompt {
    pub fn new(context: &Context, origin: &Origin) -> Self {
        let digest = context.digest.clone();
        Self {
            inference: Inference::default(),
            clues: Clues::default(),
            identity: Identity::default(),
            operation: None,
            prewarm: false,
            trust_ids: true,
            history: History::default(),
            role: Role::User,
            system: None,
            tools: None,
            client_tools: 0,
            body: Some(digest.bytes(origin.path.as_bytes())),
            capture: origin.content.then(Box::default),
            uncounted: context.estimator.begin(origin),
            bytes: RequestBytes::default(),
            uses_stored_context: false,
            digest,
        }
    }

    /// Starts a message, whose parts follow through `Parts`.
    pub fn message(&mut self, role: Role) {
        self.role = role;
        let (name, author, kind) = match role {
            Role::System => ("system", None, Kind::System),
            Role::User => ("user", Some(Author::User), Kind::User),
            Role::Assistant => ("assistant", Some(Author::Assistant), Kind::Assistant),
        };
        self.uncounted.hold(kind, b"");
        if let Some(author) = author {
            self.history.begin(&self.digest, author);
        }
        if let Some(capture) = &mut self.capture {
            capture.message(name);
        }
    }

    /// The name of the current message's author, if it has one.
    pub fn author(&mut self, name: Str<'_>) {
        if !name.is_empty() {
            self.uncounted.hold(Kind::Author, name.raw());
        }
    }

    /// Goes on with the last message if it has this role: some APIs spread one answer over many items.
    pub fn resume(&mut self, role: Role) {
        let author = if role == Role::Assistant { Author::Assistant } else { Author::User };
        if self.role != role || self.history.author() != Some(author) {
            self.message(role);
        }
    }

    /// Input that has no roles: text, tokens or documents.
    pub fn input(&mut self, input: Json<'_>) {
        if input.each().next().is_some() {
            self.resume(Role::User);
            self.content(input, crate::part::typed);
        }
    }

    /// The same, at a key of the API's `lists`: an array there has been read already.
    pub fn unlisted_input(&mut self, input: Json<'_>) {
        if !input.is_array() {
            self.input(input);
        }
    }

    /// Instructions that stand apart from the messages.
    pub fn instructions(&mut self, content: Json<'_>, read: fn(Json<'_>) -> Part<'_>) {
        for block in content.each() {
            let part = if block.is_string() { Part::Text(block.str()) } else { read(block) };
            self.system_part(part, true);
            self.uncounted.part(part, Kind::Instruction);
            if let Some(capture) = &mut self.capture {
                capture.system(part);
            }
        }
    }

    pub fn offer(&mut self, offer: Offer<'_>) {
        let Offer { kind, definition, hosted } = offer;
        self.uncounted.offer(offer);
        self.bytes.tools += definition.raw().len() as u64;
        self.client_tools += usize::from(!hosted);
        let names = self.history.wording.setup.tool_names.get_or_insert_default();
        names.0 = names.0.wrapping_add(self.digest.bytes(definition.get("name").str().or(kind).raw()).0);
        self.digest.extend(&mut self.tools, self.digest.block(definition));
        if let Some(capture) = &mut self.capture {
            let schemas = ["parameters", "inputSchema", "parametersJsonSchema", "parameterDefinitions"];
            let schema =
                schemas.into_iter().fold(Json::default(), |found, key| found.or(definition.either_case(key)));
            // Bedrock wraps the schema once more.
            let schema = schema.get("json").or(schema);
            capture.tool(
                kind,
                definition.get("name").str(),
                definition.get("description").str(),
                schema.raw(),
            );
        }
    }

    /// Reads what the model may or must answer with, and what the server adds. Call it after all tools.
    pub fn tool_choice(&mut self, request: Json<'_>) {
        self.clues.forces_tool = self.client_tools > 0 && tool_choice::forces_one(request, self.client_tools);
        self.uncounted.options(request);
        self.uses_stored_context = request.fields().any(|(key, value)| match key {
            b"cachedContent" | b"cached_content" | b"conversation" | b"conversation_id" => {
                value.exists() && value.str().raw() != b"none"
            }
            b"prompt" => value.has("id"),
            b"agent_reference" | b"agent" | b"agent_id" | b"promptVariables" => value.exists(),
            _ => false,
        });
    }

    /// Reads the model's name, unless the object has none.
    pub fn model(&mut self, request: Json<'_>) {
        self.inference.request_model =
            request.get("model").str().name().or(self.inference.request_model.take());
    }

    /// Reads the sampling settings in an object, under any API's names for them.
    pub fn settings(&mut self, object: Json<'_>) {
        for (key, value) in object.fields().filter(|(_, value)| value.exists()) {
            let to = &mut self.inference.parameters;
            match key {
                b"max_tokens"
                | b"max_completion_tokens"
                | b"max_output_tokens"
                | b"maxOutputTokens"
                | b"maxTokens"
                | b"max_new_tokens"
                | b"max_tokens_to_sample"
                | b"max_gen_len"
                | b"maxTokenCount"
                | b"num_predict"
                | b"n_predict" => to.max_tokens = value.count(),
                b"temperature" => to.temperature = value.f64(),
                b"top_p" | b"topP" | b"p" => to.top_p = value.f64(),
                b"top_k" | b"topK" | b"k" => to.top_k = value.f64(),
                b"seed" | b"random_seed" => to.seed = value.i64(),
                b"frequency_penalty" | b"frequencyPenalty" => to.frequency_penalty = value.f64(),
                b"presence_penalty" | b"presencePenalty" => to.presence_penalty = value.f64(),
                b"n" | b"candidateCount" | b"candidate_count" | b"num_generations" => {
                    to.choice_count = value.count()
                }
                b"stream" => to.stream = value.bool(),
                b"encoding_format" | b"embedding_types" | b"embeddingTypes" => {
                    to.encoding_formats =
                        value.each().take(8).filter_map(|format| format.str().name()).collect();
                }
                b"dimensions" | b"output_dimension" | b"outputDimensionality" | b"output_dimensionality" => {
                    self.inference.embedding_dimensions = value.count();
                }
                b"stop" | b"stop_sequences" | b"stopSequences" => {
                    if let Some(capture) = &mut self.capture {
                        value.each().for_each(|text| capture.stop_sequence(text.str()));
                    }
                }
                _ => {}
            }
        }
    }

    /// Reads the output type from a format's name or MIME type, and from the modalities asked for.
    pub fn output_type(&mut self, format: &[u8], modalities: Json<'_>) {
        let asks =
            |kind: &[u8]| modalities.each().any(|modality| modality.str().raw().eq_ignore_ascii_case(kind));
        self.inference.parameters.output_type = match format {
            _ if asks(b"audio") => Some("speech"),
            _ if asks(b"image") => Some("image"),
            b"json" | b"json_object" | b"json_schema" | b"application/json" => Some("json"),
            b"text" | b"text/plain" => Some("text"),
            _ => None,
        };
    }

    pub fn user(&mut self, user: Json<'_>) {
        self.inference.user_hash = self.digest.text(user.str()).map(|hash| self.digest.seal(hash));
    }

    pub fn detail(&mut self, detail: Detail, value: Option<String>) {
        self.inference.details.extend(value.map(|value| (detail, value)));
    }

    /// Adds a piece of the body to the hash by which a retry is known.
    pub fn saw(&mut self, piece: Json<'_>) {
        self.digest.extend(&mut self.body, self.digest.bytes(piece.raw()));
    }

    /// Unless the request was seen `whole`, it gets no hashes and no history.
    ///
    /// The lessons say how to read tool calls in the response's text.
    pub fn finish(
        self,
        whole: bool,
        context: &mut Context,
    ) -> (Inference, Clues, Option<Arc<Lessons>>, Uncounted) {
        let Self { mut inference, mut clues, mut history, mut uncounted, digest, .. } = self;
        self.identity.apply(&digest, &mut inference, &mut clues);
        inference.content = self.capture.map(|capture| Box::new(capture.finish()));
        if let Some(content) = &mut inference.content {
            content.cut |= !whole;
        }
        clues.offers_tools = self.client_tools > 0;
        if whole && !self.uses_stored_context && clues.previous_response.is_none() {
            let bytes = RequestBytes {
                messages: history.message_bytes,
                tool_results: history.result_bytes,
                ..self.bytes
            };
            inference.request_bytes = Some(bytes).filter(|&bytes| bytes != RequestBytes::default());
        } else {
            uncounted.hide_tokens();
        }
        context.estimator.relieve(&mut uncounted, &inference);
        let mut lessons = None;
        if whole {
            history.finish(&digest);
            let setup = &mut history.wording.setup;
            setup.instructions_hash = self.system;
            setup.offers_tools = clues.offers_tools;
            let profile = context.agents.profile(setup, &digest);
            lessons = profile.lessons;
            clues.agent_hash = profile.hash;
            clues.teaches_actions = lessons.is_some();
            let prompt = history.hash.map(|hash| digest.join(self.system.unwrap_or_default(), hash));
            inference.prompt_hash = prompt.map(|hash| digest.seal(hash));
            inference.system_hash = self.system.map(|hash| digest.seal(hash));
            inference.tools_hash = self.tools.map(|hash| digest.seal(hash));
            clues.request_hash = self.body;
            clues.history = history.turns.into();
            clues.results = history.results.into();
            let mut wording = history.wording.finish(clues.may_get_text_results());
            wording.reply_purpose =
                lessons.as_ref().and_then(|lessons| actions::purpose(&wording.reply.0, lessons));
            clues.wording = Some(Box::new(wording));
        }
        (inference, clues, lessons, uncounted)
    }

    /// A system message among later turns is a reminder: the agent is still the same.
    fn system_part(&mut self, part: Part<'_>, leading: bool) {
        let Part::Text(text) = part else { return self.bytes.system += part.size() };
        let (normal, bytes) = text.normal();
        self.bytes.system += bytes as u64;
        // Claude Code opens its instructions with a line that differs in every request.
        if !text.raw().starts_with(b"x-anthropic-billing-header:")
            && let Some(hash) = self.digest.trimmed(&normal)
        {
            self.digest.extend(if leading { &mut self.system } else { &mut self.history.hash }, hash);
            if leading {
                self.history.wording.instruction(text);
            }
        }
    }
}

impl Parts for Prompt {
    fn push(&mut self, part: Part<'_>) {
        self.uncounted.part(part, Kind::Text);
        match self.role {
            Role::System => self.system_part(part, self.history.is_empty()),
            _ => self.history.push(&self.digest, part, self.trust_ids, self.capture.is_some()),
        }
        if let Some(capture) = &mut self.capture {
            capture.push(part);
        }
    }
}
