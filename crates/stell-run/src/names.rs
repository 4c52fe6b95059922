//! Ids that people can read out and type.

use std::str::FromStr;

const QUALITIES: &str = "amber bold brave brisk calm clear cool crisp deft dusky eager early fair fine fleet fond free fresh \
    glad grand green hardy hazy idle jolly keen kind light lucky mellow merry mild misty neat nimble noble odd pale plain \
    proud quick quiet rapid rare rosy rusty sage sharp shy sleek snowy soft solid spry steady sunny swift tidy true vivid \
    warm wild wise young";
const THINGS: &str = "alder ash badger beck birch brook cairn cedar cliff cove crag crane dale dune eagle elm ewe fell fern \
    finch ford fox glen gorse grove hare hawk heath heron hill isle kite lamb lark ledge loch marsh moor moss newt oak \
    otter owl peak pine pond quail raven reed ridge robin rook sedge shore stoat swan tarn thorn trout vale vole willow \
    wren yew";

/// Such as `brisk-otter-42`.
pub fn new_id() -> String {
    let pick = |words: &'static str| fastrand::choice(words.split_whitespace().collect::<Vec<_>>()).unwrap_or_default();
    format!("{}-{}-{}", pick(QUALITIES), pick(THINGS), fastrand::u8(10..100))
}

/// A name that the user gives a run.
#[derive(Clone, Debug)]
pub struct RunName(pub(crate) String);

impl FromStr for RunName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_valid = text.len() <= 64
            && text.starts_with(char::is_alphanumeric)
            && text.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
        is_valid
            .then(|| Self(text.to_owned()))
            .ok_or("use up to 64 letters, digits, `-`, `_` and `.`, starting with a letter or digit")
    }
}
