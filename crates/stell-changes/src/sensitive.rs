//! Paths that make the host run code, or that steer an agent, without anyone choosing to run them.
//!
//! Build files are not among them: a person runs those on purpose, and nearly every change would be held back.

use std::path::{Component, Path};

use bstr::{BString, ByteSlice};

use crate::{Kind, Result, Snapshot, error::At, path, view::View};

/// At any depth and in any letter case, with everything below them.
const NAMES: &[&str] = &[
    // stell and git
    "stell.toml",
    ".git",
    ".gitmodules",
    ".githooks",
    ".husky",
    ".pre-commit-config.yaml",
    "lefthook.yml",
    "lefthook.yaml",
    ".lefthook.yml",
    "lefthook-local.yml",
    ".lefthook",
    // Agents
    ".agents",
    ".claude",
    ".codex",
    ".cursor",
    ".gemini",
    ".opencode",
    ".windsurf",
    ".clinerules",
    ".cursorrules",
    ".windsurfrules",
    ".mcp.json",
    "opencode.json",
    "opencode.jsonc",
    "agents.md",
    "agents.override.md",
    "claude.md",
    "claude.local.md",
    "gemini.md",
    // Shells and editors
    ".envrc",
    ".direnv",
    ".mise.toml",
    "mise.toml",
    "mise.local.toml",
    ".vscode",
    ".idea",
    ".zed",
    ".devcontainer",
    ".devcontainer.json",
    ".dir-locals.el",
    ".exrc",
    ".nvim.lua",
    ".nvimrc",
];

/// These would catch ordinary files if their letter case were ignored. Without a HEAD, a folder is no repository.
const EXACT_NAMES: &[&str] = &["CONTEXT.md", "HEAD"];

const IN_DOT_GITHUB: &[&str] = &[
    "agents",
    "copilot",
    "copilot-instructions.md",
    "hooks",
    "instructions",
    "lsp.json",
    "mcp.json",
    "prompts",
    "skills",
];

fn is_among(name: &[u8], list: &[&str]) -> bool {
    list.iter().any(|listed| name.eq_ignore_ascii_case(listed.as_bytes()))
}

/// `.env` and its variants, but not the templates that are meant to be shared.
pub fn is_env_file(name: &[u8]) -> bool {
    let Some((front, rest)) = name.split_at_checked(4) else { return false };
    let is_template = |part: &[u8]| is_among(part, &["example", "sample", "template", "dist", "defaults"]);
    front.eq_ignore_ascii_case(b".env") && matches!(rest, [] | [b'.', ..]) && !rest.split_str(".").any(is_template)
}

pub fn has_sensitive_name(path: &[u8]) -> bool {
    let mut parent: &[u8] = b"";
    path.split_str("/").any(|name| {
        let in_dot_github = std::mem::replace(&mut parent, name).eq_ignore_ascii_case(b".github");
        is_among(name, NAMES)
            || EXACT_NAMES.iter().any(|exact| name == exact.as_bytes())
            || is_env_file(name)
            || name.ends_with(b".code-workspace")
            || in_dot_github && is_among(name, IN_DOT_GITHUB)
    })
}

/// Whether a link at `path` would hand something of the user's HOME to whatever next reads that path.
pub fn leads_into_home(root: &Path, path: &[u8], target: &[u8]) -> bool {
    let target = path::as_os(target);
    // After a name, `..` could start from wherever another link leads.
    let climbs_late = target
        .components()
        .skip_while(|part| !matches!(part, Component::Normal(_)))
        .any(|part| part == Component::ParentDir);
    let place = path::normalised(&root.join(path::as_os(path::split(path).0)).join(target));
    let homes = std::env::home_dir().into_iter().flat_map(|home| [home.canonicalize().unwrap_or_default(), home]);
    let is_personal =
        homes.filter(|home| home.parent().is_some()).any(|home| place.starts_with(&home) || home.starts_with(&place));
    climbs_late || !place.starts_with(root) && (is_personal || place.starts_with("/proc"))
}

#[derive(Default)]
pub struct Sensitivity {
    /// What this project's settings and links make sensitive besides.
    also: Vec<BString>,
}

impl Sensitivity {
    pub fn of(snapshot: &Snapshot, baseline: &View) -> Result<Self> {
        let mut sensitivity = Self { also: [snapshot.sensitive.clone(), snapshot.sensitive_now()].concat() };
        sensitivity.add_link_targets(snapshot, baseline, 4)?;
        // The list grows as links lead to further links.
        let mut next = 0;
        while let Some(path) = sensitivity.also.get(next).cloned() {
            sensitivity.add_entry(snapshot, baseline, &path, 2)?;
            next += 1;
        }
        Ok(sensitivity)
    }

    pub fn covers(&self, path: &[u8]) -> bool {
        has_sensitive_name(path) || self.also.iter().any(|also| path::is_within(path, also))
    }

    /// Whether a link at `path` would decide what a sensitive path holds.
    pub fn lies_below(&self, path: &[u8]) -> bool {
        path::split(path).1.eq_ignore_ascii_case(b".github") || self.also.iter().any(|also| path::is_within(also, path))
    }

    /// With `CLAUDE.md -> docs/rules.md`, or a hook that links to a script, the target is as sensitive as the name.
    fn add_link_targets(&mut self, snapshot: &Snapshot, folder: &View, depth: u32) -> Result<()> {
        for name in folder.names()? {
            let path = path::join(&folder.path, &name);
            let path = if path == ".git" { ".git/hooks".into() } else { path };
            if depth > 0 && (self.covers(&path) || path == ".github") {
                self.add_entry(snapshot, folder, &path[path::join(&folder.path, b"").len()..], depth)?;
            }
        }
        Ok(())
    }

    fn add_entry(&mut self, snapshot: &Snapshot, folder: &View, below: &[u8], depth: u32) -> Result<()> {
        let entry = folder.find(below)?;
        let Some(link) = entry.version.filter(|version| version.kind == Kind::Link) else {
            return self.add_link_targets(snapshot, &entry.view, depth - 1);
        };
        let target = link.read(u64::MAX).at_entry("read", &entry.view.path)?;
        let from = snapshot.root().join(path::as_os(path::split(&entry.view.path).0));
        let target = path::relative(snapshot.root(), &from.join(path::as_os(&target)));
        self.also.extend(target.filter(|target| !target.is_empty() && !self.also.contains(target)));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_sensitive_at_any_depth_and_in_any_case() {
        let sensitive = ".claude/settings.json a/b/.Claude/x sub/CLAUDE.md Agents.md .env .env.local .envrc vendor/x/.git/config \
            .github/hooks/a.json .github/copilot-instructions.md .vscode/tasks.json sub/stell.toml bare/HEAD CONTEXT.md";
        for path in sensitive.split_whitespace() {
            assert!(has_sensitive_name(path.as_bytes()), "{path}");
        }
        let ordinary = "src/claude.rs .env.example .environment .gitignore .github/CODEOWNERS hooks/use.js docs/context.md src/head";
        for path in ordinary.split_whitespace() {
            assert!(!has_sensitive_name(path.as_bytes()), "{path}");
        }
    }
}
