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
const SHORTEST_RUN: usize = 12;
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
            // However a server escapes punctuation, it leaves the runs of letters and digits as they are.
            let runs = secret
                .split(|character: char| !character.is_ascii_alphanumeric())
                .filter(|run| run.len() >= SHORTEST_RUN);
            let escaped = [utf8_percent_encode(secret, RESERVED_IN_URLS).to_string(), secret.replace('/', "\\/")];
            for form in escaped.into_iter().chain(base64_forms(secret)).chain(runs.map(Into::into)) {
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

    /// Returns the cleaned bytes. Unless `is_last`, also returns the end of `input` that could grow into a secret.
    fn clean(&self, input: Bytes, is_last: bool) -> (Bytes, Bytes) {
        let could_grow = |start: &usize| {
            let begins = |end: &[u8], form: &[u8]| {
                form.first() == end.first() && form.len() > end.len() && form.starts_with(end)
            };
            !is_last && input.get(*start..).is_some_and(|end| self.forms.iter().any(|(form, _)| begins(end, form)))
        };
        let tail = input.len().saturating_sub(self.finder.max_pattern_len());
        let held_from = |done: usize| (tail.max(done)..input.len()).find(could_grow).unwrap_or(input.len());
        let (mut cleaned, mut done, mut held) = (Vec::new(), 0, held_from(0));
        for found in self.finder.find_iter(&input) {
            if found.start() >= held {
                break;
            }
            cleaned.extend_from_slice(&input.slice(done..found.start()));
            cleaned.extend(
                self.forms.get(found.pattern().as_usize()).into_iter().flat_map(|(_, replacement)| replacement),
            );
            done = found.end();
            held = if done > held { held_from(done) } else { held };
        }
        let rest = input.slice(done..held);
        (if done == 0 { rest } else { [&cleaned[..], &rest].concat().into() }, input.slice(held..))
    }

    pub fn clean_whole(&self, input: Bytes) -> Bytes {
        self.clean(input, true).0
    }

    pub fn clean_headers(&self, headers: &mut HeaderMap) {
        let in_names: Vec<_> = headers.keys().filter(|name| self.finder.is_match(name.as_str())).cloned().collect();
        in_names.iter().for_each(|name| drop(headers.remove(name)));
        for value in headers.values_mut().filter(|value| self.finder.is_match(value.as_bytes())) {
            let cleaned = self.clean_whole(Bytes::copy_from_slice(value.as_bytes()));
            *value = HeaderValue::from_maybe_shared(cleaned).unwrap_or(HeaderValue::from_static(""));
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
                    let (cleaned, held) = self.scrubber.clean(input, false);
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
            let held = std::mem::take(&mut self.held);
            return Poll::Ready(Some(Ok(Frame::data(self.scrubber.clean_whole(held)))));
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

    const SECRET: &str = "sk-made/up+sk-made-0123456789abcdef=end";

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
                (cleaned, held) = scrubber.clean([&held[..], chunk].concat().into(), false);
                output.extend(cleaned);
            }
            output.extend(scrubber.clean(held, true).0);
            assert_eq!(String::from_utf8(output).unwrap(), text.replace(SECRET, &placeholder));
        }
    }

    #[test]
    fn a_secret_with_escaped_punctuation_loses_its_long_parts() {
        let cleaned = scrubber().0.clean(SECRET.replace('+', r"\u002B").into(), true).0;
        assert!(!String::from_utf8_lossy(&cleaned).contains("0123"));
    }

    #[test]
    fn a_finished_event_is_not_held_back() {
        assert!(scrubber().0.clean("data: sk-made\n\n".into(), false).1.is_empty());
    }

    #[test]
    fn a_secret_is_found_in_base64_at_any_offset() {
        for user in ["", "a", "ab", "abc"] {
            let (cleaned, held) =
                scrubber().0.clean(BASE64_STANDARD_NO_PAD.encode(format!("{user}:{SECRET}!!!")).into(), true);
            let decoded = BASE64_STANDARD_NO_PAD.decode([cleaned, held].concat()).unwrap();
            assert!(!String::from_utf8_lossy(&decoded).contains("made"), "{user}");
        }
    }
}
