//! Bedrock's `Rerank`, which states no usage.

use overhear_json::Json;
use overhear_model::call::Operation;

use super::{Api, Route, resource_name};

/// So many documents are billed as one search. A long one counts as several, which the wire does not show.
const DOCUMENTS_PER_SEARCH: usize = 100;

pub static API: Api = Api {
    owner: "aws.bedrock",
    operation: Operation::Rerank,
    route: |path| Route::ending(path, &["/rerank"]),
    fits: |request| request.has("rerankingConfiguration"),
    request: |prompt, request| {
        let settings = request.at("rerankingConfiguration.bedrockRerankingConfiguration.modelConfiguration");
        prompt.inference.request_model = resource_name(&settings.get("modelArn").str().decode());
        prompt.input(request.get("queries").first().at("textQuery.text"));
    },
    ordered: |meter, request| {
        let sources = request.get("sources");
        meter.unit("rerank_searches", Some(sources.items().count().div_ceil(DOCUMENTS_PER_SEARCH) as u64));
        meter.partial = sources.items().any(may_be_split);
    },
    answers: |_, answer| answer.get("results").is_array(),
    answer: |reply, _, _| {
        reply.meter.settle();
        reply.conclude();
    },
    ..Api::BASE
};

/// Documents are split at about 500 tokens, and no text has more tokens than bytes.
fn may_be_split(source: Json<'_>) -> bool {
    source.raw().len() > 500
}
