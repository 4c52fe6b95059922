//! The model services, and the calls that inference needs from each.
//!
//! A provider's other endpoints (files, batches, account) move data or spend money where nobody looks, so they stay
//! closed however the host came to be allowed.

/// The dialect of a service's requests and errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Anthropic,
    OpenAi,
    Gemini,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Service {
    pub api: Api,
    pub host: &'static str,
    /// The variable with which clients are pointed at a gateway instead.
    pub base_url_variable: &'static str,
    /// The part of the paths below that such a URL already ends with.
    pub base_url_path: &'static str,
    /// Variables that hold a key, each with the header that carries it.
    pub keys: &'static [(&'static str, &'static str)],
    /// Method and path; `{}` stands for a model's name.
    inference: &'static [(&'static str, &'static str)],
    /// Starts of paths that the service's own client tries at every start and does without. They are refused and logged, but
    /// not worth a line in the summary.
    routine: &'static [&'static str],
}

pub static SERVICES: [&Service; 6] = [&ANTHROPIC, &OPENAI, &GEMINI, &CHATGPT, &COPILOT_OPENAI, &COPILOT_ANTHROPIC];

pub static ANTHROPIC: Service = Service {
    api: Api::Anthropic,
    host: "api.anthropic.com",
    base_url_variable: "ANTHROPIC_BASE_URL",
    base_url_path: "",
    keys: &[
        ("ANTHROPIC_API_KEY", "x-api-key"),
        ("ANTHROPIC_AUTH_TOKEN", "authorization"),
        ("CLAUDE_CODE_OAUTH_TOKEN", "authorization"),
    ],
    inference: &[
        ("POST", "/v1/messages"),
        ("POST", "/v1/messages/count_tokens"),
        ("GET", "/v1/models"),
        ("GET", "/v1/models/{}"),
    ],
    routine: &["/api/claude_code/", "/api/hello", "/api/oauth/profile"],
};

pub static OPENAI: Service = Service {
    api: Api::OpenAi,
    host: "api.openai.com",
    base_url_variable: "OPENAI_BASE_URL",
    base_url_path: "/v1",
    keys: &[("OPENAI_API_KEY", "authorization"), ("CODEX_API_KEY", "authorization")],
    inference: &[
        ("POST", "/v1/responses"),
        // Its WebSocket.
        ("GET", "/v1/responses"),
        ("POST", "/v1/responses/compact"),
        ("POST", "/v1/chat/completions"),
        ("GET", "/v1/models"),
        ("GET", "/v1/models/{}"),
    ],
    routine: &[],
};

pub static GEMINI: Service = Service {
    api: Api::Gemini,
    host: "generativelanguage.googleapis.com",
    base_url_variable: "GOOGLE_GEMINI_BASE_URL",
    base_url_path: "",
    keys: &[("GEMINI_API_KEY", "x-goog-api-key"), ("GOOGLE_GENERATIVE_AI_API_KEY", "x-goog-api-key")],
    inference: &[
        ("POST", "/v1beta/models/{}:generateContent"),
        ("POST", "/v1beta/models/{}:streamGenerateContent"),
        ("POST", "/v1beta/models/{}:countTokens"),
        ("GET", "/v1beta/models"),
        ("GET", "/v1beta/models/{}"),
    ],
    routine: &[],
};

/// What Codex uses with a subscription.
pub static CHATGPT: Service = Service {
    api: Api::OpenAi,
    host: "chatgpt.com",
    base_url_variable: "",
    base_url_path: "",
    keys: &[],
    inference: &[
        ("POST", "/backend-api/codex/responses"),
        ("GET", "/backend-api/codex/responses"),
        ("POST", "/backend-api/codex/responses/compact"),
        ("GET", "/backend-api/codex/models"),
        // Codex starts no turn without it.
        ("GET", "/backend-api/wham/accounts/check"),
    ],
    routine: &["/backend-api/codex/", "/backend-api/ps/", "/backend-api/wham/"],
};

/// A provider of the user's own for Copilot CLI. It is only ever where the variable says.
pub static COPILOT_OPENAI: Service = Service {
    host: "",
    base_url_variable: "COPILOT_PROVIDER_BASE_URL",
    keys: &[("COPILOT_PROVIDER_API_KEY", "authorization"), ("COPILOT_PROVIDER_BEARER_TOKEN", "authorization")],
    ..OPENAI
};

pub static COPILOT_ANTHROPIC: Service = Service {
    host: "",
    base_url_variable: "COPILOT_PROVIDER_BASE_URL",
    keys: &[("COPILOT_PROVIDER_API_KEY", "x-api-key"), ("COPILOT_PROVIDER_BEARER_TOKEN", "authorization")],
    ..ANTHROPIC
};

impl Service {
    /// Compares the bytes as sent, so an encoded or dotted path matches nothing.
    pub(crate) fn is_inference(&self, method: &str, path: &str) -> bool {
        let is_model = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b))
        };
        self.inference.iter().filter(|(wanted, _)| *wanted == method).any(|(_, pattern)| {
            match pattern.split_once("{}") {
                Some((front, back)) => {
                    path.strip_prefix(front).and_then(|rest| rest.strip_suffix(back)).is_some_and(is_model)
                }
                None => path == *pattern,
            }
        })
    }

    pub fn is_routine(&self, path: &str) -> bool {
        self.routine.iter().any(|start| path.starts_with(start))
    }
}
