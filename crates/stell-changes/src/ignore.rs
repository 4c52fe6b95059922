//! Git's ignore rules, as a chain that follows a walk down the tree. A file is read only when a path is tested.

use std::sync::OnceLock;

use bstr::ByteSlice;
use gix_ignore::glob::{Pattern, pattern::Case, wildmatch};

pub const FILE_NAME: &[u8] = b".gitignore";

pub struct Rules<'a> {
    parent: Option<&'a Rules<'a>>,
    /// How much of a path names the folder that these rules are in.
    prefix: usize,
    case: Case,
    read: Box<dyn Fn() -> Vec<u8> + Sync + 'a>,
    patterns: OnceLock<Vec<Pattern>>,
}

impl<'a> Rules<'a> {
    pub fn top(text: &'a [u8], ignore_case: bool) -> Self {
        let case = if ignore_case { Case::Fold } else { Case::Sensitive };
        Self { parent: None, prefix: 0, case, read: Box::new(|| text.to_vec()), patterns: OnceLock::new() }
    }

    /// Adds the ignore file of `folder`, whose content `read` gives.
    pub fn inside(&'a self, folder: &[u8], read: impl Fn() -> Vec<u8> + Sync + 'a) -> Self {
        let prefix = if folder.is_empty() { 0 } else { folder.len() + 1 };
        Self { parent: Some(self), prefix, case: self.case, read: Box::new(read), patterns: OnceLock::new() }
    }

    /// Looks at this path alone. The caller knows whether a folder above it is ignored.
    pub fn ignore(&self, path: &[u8], is_folder: bool) -> bool {
        let mut chain = std::iter::successors(Some(self), |rules| rules.parent);
        chain.find_map(|rules| rules.verdict(path, is_folder)).unwrap_or(false)
    }

    fn verdict(&self, path: &[u8], is_folder: bool) -> Option<bool> {
        let patterns = self
            .patterns
            .get_or_init(|| gix_ignore::parse(&(self.read)(), false).map(|(pattern, ..)| pattern).collect());
        let path = path.get(self.prefix..).filter(|_| !patterns.is_empty())?.as_bstr();
        let name_start = path.rfind_byte(b'/').map(|slash| slash + 1);
        let mode = wildmatch::Mode::NO_MATCH_SLASH_LITERAL;
        let matches =
            |pattern: &&Pattern| pattern.matches_repo_relative_path(path, name_start, Some(is_folder), self.case, mode);
        patterns.iter().rev().find(matches).map(|pattern| !pattern.is_negative())
    }
}
