//! Takes secrets out of replies, for servers that echo what they were sent.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use aho_corasick::{AhoCorasick, MatchKind};
use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use hyper::body::Frame;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use secrecy::ExposeSecret;

use crate::{
    Binding,
    body::{self, Body},
};

/// A shorter value, such as `test`, is no secret, and replacing it would garble ordinary text.
pub const SHORTEST_SECRET: usize = 8;
const RESERVED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub struct Scrubber {
    finder: AhoCorasick,
    /// Each form of each secret, and what takes its place.
    forms: Vec<(Vec<u8>, Vec<u8>)>,
}

/// The characters of a base64 text that depend on the secret alone, for each place at which it can start.
fn base64_forms(secret: &str) -> impl Iterator<Item = String> {
    (0..3usize).filter_map(move |offset| {
        let encoded = BASE64_STANDARD_NO_PAD.encode([&vec![0; offset], secret.as_bytes()].concat());
        encoded.get((offset * 8).div_ceil(6)..(offset + secret.len()) * 8 / 6).map(Into::into)
    })
}

impl Scrubber {
    pub fn new(bindings: &[Binding]) -> io::Result<Self> {
        let mut forms: Vec<(Vec<u8>, Vec<u8>)> = Vec::new();
        for binding in bindings.iter().filter(|binding| binding.secret.expose_secret().len() >= SHORTEST_SECRET) {
            let secret = binding.secret.expose_secret();
            forms.push((secret.into(), binding.placeholder.clone().into()));
            let in_json = secret.replace('\\', "\\\\").replace('"', "\\\"");
            let escaped =
                [utf8_percent_encode(secret, RESERVED_IN_URLS).to_string(), in_json.replace('/', "\\/"), in_json];
            for form in escaped.into_iter().chain(base64_forms(secret)) {
                if !forms.iter().any(|(known, _)| known == form.as_bytes()) {
                    forms.push((form.clone().into(), vec![b'A'; form.len()]));
                }
            }
        }
        let finder =
            AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(forms.iter().map(|(form, _)| form));
        Ok(Self { finder: finder.map_err(io::Error::other)?, forms })
    }

    pub fn keeps_length(&self) -> bool {
        self.forms.iter().all(|(form, replacement)| form.len() == replacement.len())
    }

    /// Returns the cleaned bytes, and the end of `input` that could be the start of a secret.
    fn clean(&self, input: Bytes) -> (Bytes, Bytes) {
        let (mut cleaned, mut done) = (Vec::new(), 0);
        for found in self.finder.find_iter(&input) {
            cleaned.extend_from_slice(&input.slice(done..found.start()));
            cleaned.extend(
                self.forms.get(found.pattern().as_usize()).into_iter().flat_map(|(_, replacement)| replacement),
            );
            done = found.end();
        }
        let mut rest = input.slice(done..);
        let could_begin = |start: &usize| {
            rest.get(*start..).is_some_and(|end| {
                self.forms.iter().any(|(form, _)| form.first() == end.first() && form.starts_with(end))
            })
        };
        let start = (rest.len().saturating_sub(self.finder.max_pattern_len())..rest.len()).find(could_begin);
        let held = rest.split_off(start.unwrap_or(rest.len()));
        (if done == 0 { rest } else { [&cleaned[..], &rest].concat().into() }, held)
    }

    pub fn clean_headers(&self, headers: &mut HeaderMap) {
        let in_names: Vec<_> = headers.keys().filter(|name| self.finder.is_match(name.as_str())).cloned().collect();
        in_names.iter().for_each(|name| drop(headers.remove(name)));
        for value in headers.values_mut().filter(|value| self.finder.is_match(value.as_bytes())) {
            let (cleaned, held) = self.clean(Bytes::copy_from_slice(value.as_bytes()));
            *value = HeaderValue::from_bytes(&[cleaned, held].concat()).unwrap_or(HeaderValue::from_static(""));
        }
    }

    pub fn clean_body(self: &Arc<Self>, inner: Body) -> Body {
        body::boxed(Scrubbed { scrubber: self.clone(), inner: Some(inner), held: Bytes::new(), trailers: None })
    }
}

/// Holds back only what could still become a secret, so that an event stream is not delayed.
struct Scrubbed {
    scrubber: Arc<Scrubber>,
    inner: Option<Body>,
    held: Bytes,
    trailers: Option<HeaderMap>,
}

impl hyper::body::Body for Scrubbed {
    type Data = Bytes;
    type Error = body::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, body::Error>>> {
        while let Some(inner) = &mut self.inner {
            match ready!(Pin::new(inner).poll_frame(context)).transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => {
                    let input = if self.held.is_empty() { data } else { [&self.held[..], &data].concat().into() };
                    let (cleaned, held) = self.scrubber.clean(input);
                    self.held = held;
                    if !cleaned.is_empty() {
                        return Poll::Ready(Some(Ok(Frame::data(cleaned))));
                    }
                }
                Some(Err(frame)) => (self.inner, self.trailers) = (None, frame.into_trailers().ok()),
                None => self.inner = None,
            }
        }
        if !self.held.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.held)))));
        }
        Poll::Ready(self.trailers.take().map(|mut trailers| {
            self.scrubber.clean_headers(&mut trailers);
            Ok(Frame::trailers(trailers))
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.held.is_empty() && self.trailers.is_none() && self.inner.as_ref().is_none_or(Body::is_end_stream)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "sk-made/up+sk-made-0123456789";

    fn scrubber() -> (Scrubber, String) {
        let binding = Binding::new("KEY", SECRET, Vec::new(), "authorization").unwrap();
        let placeholder = binding.placeholder.clone();
        (Scrubber::new(&[binding]).unwrap(), placeholder)
    }

    #[test]
    fn a_secret_is_replaced_however_the_reply_is_cut() {
        let (scrubber, placeholder) = scrubber();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let text: String =
                (0..8).map(|_| random.choice([SECRET, "sk-made", "sk-made/up+", " ", "s"]).unwrap()).collect();
            let (mut rest, mut held, mut output) = (text.as_bytes(), Bytes::new(), Vec::new());
            while !rest.is_empty() {
                let chunk = rest.split_off(..random.usize(1..=rest.len().min(40))).unwrap();
                let cleaned;
                (cleaned, held) = scrubber.clean([&held[..], chunk].concat().into());
                output.extend(cleaned);
            }
            output.extend(held);
            assert_eq!(String::from_utf8(output).unwrap(), text.replace(SECRET, &placeholder));
        }
    }

    #[test]
    fn a_finished_event_is_not_held_back() {
        assert!(scrubber().0.clean("data: sk-made\n\n".into()).1.is_empty());
    }

    #[test]
    fn a_secret_is_found_in_base64_at_any_offset() {
        for user in ["", "a", "ab", "abc"] {
            let (cleaned, held) =
                scrubber().0.clean(BASE64_STANDARD_NO_PAD.encode(format!("{user}:{SECRET}!!!")).into());
            let decoded = BASE64_STANDARD_NO_PAD.decode([cleaned, held].concat()).unwrap();
            assert!(!String::from_utf8_lossy(&decoded).contains("made"), "{user}");
        }
    }
}
