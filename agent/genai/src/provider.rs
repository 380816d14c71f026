//! Servers, and the providers that run them.

use overhear_model::call::Server;

/// A domain, with all under it, and its provider. The first match wins.
const DOMAINS: &[(&str, &str)] = &[
    ("openai.com", "openai"),
    ("chatgpt.com", "openai"),
    ("anthropic.com", "anthropic"),
    ("openai.azure.com", "azure.ai.openai"),
    ("openai.azure.us", "azure.ai.openai"),
    ("cognitiveservices.azure.com", "azure.ai.openai"),
    ("api.cognitive.microsoft.com", "azure.ai.openai"),
    ("ai.azure.com", "azure.ai.inference"),
    ("generativelanguage.googleapis.com", "gcp.gemini"),
    ("cloudcode-pa.googleapis.com", "gcp.gemini"),
    ("cohere.com", "cohere"),
    ("cohere.ai", "cohere"),
    ("deepseek.com", "deepseek"),
    ("groq.com", "groq"),
    ("mistral.ai", "mistral_ai"),
    ("perplexity.ai", "perplexity"),
    ("x.ai", "x_ai"),
    ("ml.cloud.ibm.com", "ibm.watsonx.ai"),
    ("openrouter.ai", "openrouter"),
    ("together.xyz", "together"),
    ("together.ai", "together"),
    ("fireworks.ai", "fireworks"),
    ("cerebras.ai", "cerebras"),
    ("sambanova.ai", "sambanova"),
    ("deepinfra.com", "deepinfra"),
    ("api.nvidia.com", "nvidia"),
    ("huggingface.co", "huggingface"),
    ("moonshot.ai", "moonshot_ai"),
    ("moonshot.cn", "moonshot_ai"),
    ("minimax.io", "minimax"),
    ("z.ai", "zai"),
    ("voyageai.com", "voyageai"),
    ("jina.ai", "jina"),
    ("githubcopilot.com", "github_copilot"),
    ("ollama.com", "ollama"),
    ("claude.googleapis.com", "anthropic"),
    ("maas.aliyuncs.com", "dashscope"),
    ("ai-gateway.vercel.sh", "vercel"),
    ("api.cloudflare.com", "cloudflare"),
    ("bigmodel.cn", "zhipuai"),
    ("minimaxi.com", "minimax"),
    ("novita.ai", "novita"),
    ("inference.baseten.co", "baseten"),
    ("venice.ai", "venice"),
];

/// The operator's name for the server's provider. A rule with a port comes before one without.
pub fn configured<'a>(rules: &'a [(String, String)], server: &Server) -> Option<&'a str> {
    let is_host = |host: &str| host.trim_matches(['[', ']']).eq_ignore_ascii_case(&server.address);
    let with_port = |rule: &str| {
        rule.rsplit_once(':').is_some_and(|(host, port)| is_host(host) && port.parse().ok() == server.port)
    };
    let rule = rules
        .iter()
        .find(|(rule, _)| with_port(rule))
        .or_else(|| rules.iter().find(|(rule, _)| is_host(rule)));
    rule.map(|(_, name)| name.as_str())
}

pub fn known(server: &Server) -> Option<&'static str> {
    let host = server.address.as_str();
    let under =
        |domain: &str| host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    if under("googleapis.com") && host.contains("aiplatform") {
        return Some("gcp.vertex_ai");
    }
    if (under("amazonaws.com") || under("api.aws")) && host.contains("bedrock") {
        return Some("aws.bedrock");
    }
    if under("aliyuncs.com") && host.contains("dashscope") {
        return Some("dashscope");
    }
    DOMAINS.iter().find(|(domain, _)| under(domain)).map(|(_, name)| *name)
}
