//! Message bodies, and their content codings.

use std::{io, pin::Pin};

use async_compression::tokio::bufread::{BrotliDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder};
use bytes::Bytes;
use futures_util::TryStreamExt;
use http::{
    HeaderMap,
    header::{CONTENT_ENCODING, HeaderName, TRANSFER_ENCODING},
};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;
use tokio::io::AsyncRead;
use tokio_util::io::{ReaderStream, StreamReader};

pub type Error = Box<dyn std::error::Error + Send + Sync>;
pub type Body = UnsyncBoxBody<Bytes, Error>;

pub fn boxed(body: impl hyper::body::Body<Data = Bytes, Error: Into<Error>> + Send + 'static) -> Body {
    body.map_err(Into::into).boxed_unsync()
}

pub fn whole(bytes: impl Into<Bytes>) -> Body {
    boxed(Full::new(bytes.into()))
}

/// The items of a comma-separated header, in lower case.
pub fn items<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = String> + use<'a> {
    let items = headers.get_all(name).into_iter().flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    items.map(|item| String::from_utf8_lossy(item).trim().to_ascii_lowercase()).filter(|item| !item.is_empty())
}

/// What has been done to a body, in order.
pub fn codings(headers: &HeaderMap) -> Vec<String> {
    let all = items(headers, &CONTENT_ENCODING).chain(items(headers, &TRANSFER_ENCODING));
    all.filter(|coding| coding != "identity" && coding != "chunked").collect()
}

pub fn is_known(coding: &str) -> bool {
    matches!(coding, "identity" | "gzip" | "x-gzip" | "deflate" | "br" | "zstd")
}

/// Decodes as the bytes arrive. Returns `None` for codings that the gate does not know.
pub fn decoded(mut body: Body, codings: &[String]) -> Option<Body> {
    if codings.len() > 2 {
        return None;
    }
    for coding in codings.iter().rev() {
        let input = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
        let output: Pin<Box<dyn AsyncRead + Send>> = match coding.as_str() {
            "gzip" | "x-gzip" => {
                let mut decoder = GzipDecoder::new(input);
                decoder.multiple_members(true);
                Box::pin(decoder)
            }
            "zstd" => {
                let mut decoder = ZstdDecoder::new(input);
                decoder.multiple_members(true);
                Box::pin(decoder)
            }
            "deflate" => Box::pin(ZlibDecoder::new(input)),
            "br" => Box::pin(BrotliDecoder::new(input)),
            _ => return None,
        };
        body = boxed(StreamBody::new(ReaderStream::with_capacity(output, 64 << 10).map_ok(Frame::data)));
    }
    Some(body)
}
