//! The gate's own answers, in the shape of the service that was asked, so that its client shows the reason.

use http::{HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use serde_json::json;
use stell_policy::{Api, Refusal};

use crate::body::{self, Body};

pub fn refused(refusal: &Refusal, api: Option<Api>, host: &str) -> Response<Body> {
    let mut reply = error(&refusal.to_string(), StatusCode::FORBIDDEN, api, host);
    reply.headers_mut().extend(
        HeaderValue::from_str(&refusal.rule).map(|rule| (http::HeaderName::from_static("x-stell-blocked"), rule)),
    );
    // Anthropic's and OpenAI's libraries obey this.
    reply.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
    reply
}

pub fn error(message: &str, status: StatusCode, api: Option<Api>, host: &str) -> Response<Body> {
    let kind = |refused, failed| if status.is_client_error() { refused } else { failed };
    let shaped = match api {
        Some(Api::Anthropic) => Some(
            json!({ "type": "error", "error": { "type": kind("permission_error", "api_error"), "message": message } }),
        ),
        Some(Api::OpenAi) => Some(
            json!({ "error": { "message": message, "type": kind("invalid_request_error", "server_error"), "param": null, "code": "stell" } }),
        ),
        Some(Api::Gemini) => Some(
            json!({ "error": { "code": status.as_u16(), "message": message, "status": kind("PERMISSION_DENIED", "UNAVAILABLE") } }),
        ),
        None => (host == "api.github.com").then(|| json!({ "message": message })),
    };
    // Git shows a plain text to its user.
    let (kind, text) = shaped
        .map_or(("text/plain; charset=utf-8", format!("{message}\n")), |json| ("application/json", json.to_string()));
    let mut reply = Response::new(body::whole(text));
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    reply
}
