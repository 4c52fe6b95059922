//! Standard output, with colour and a pager where there is a terminal.

use std::{
    env,
    fmt::Display,
    io::{self, BufWriter, IsTerminal, Write},
    path::Path,
    process::{Child, Command, ExitCode, Stdio},
};

use serde_json::Value;

use crate::failure::Outcome;

/// stell's own words go to standard error, where a closed pipe is no reason to stop.
pub fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("stell: {message}\n").as_bytes());
}

#[derive(Clone, Copy)]
pub enum Style {
    Plain = 0,
    Bold = 1,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

pub struct Output {
    pub is_json: bool,
    has_colour: bool,
    stream: BufWriter<Box<dyn Write>>,
    pager: Option<Child>,
}

impl Output {
    pub fn new(is_json: bool) -> Self {
        let is_plain = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || env::var_os("TERM").is_none_or(|term| term == "dumb");
        Self {
            is_json,
            has_colour: !is_plain && io::stdout().is_terminal(),
            stream: BufWriter::new(Box::new(io::stdout())),
            pager: None,
        }
    }

    /// Sends the rest through the user's pager, if there is a terminal and a pager.
    pub fn page(&mut self, project: &Path) {
        if self.is_json || !io::stdout().is_terminal() {
            return;
        }
        let folders: Vec<_> = stell_changes::program_folders(project).collect();
        let less = || folders.iter().any(|folder| folder.join("less").exists()).then(|| "less".into());
        let Some(pager) = env::var_os("PAGER").or_else(less).filter(|pager| !pager.is_empty()) else { return };
        let mut command = Command::new("/bin/sh");
        command.arg("-c").arg(pager).current_dir("/").stdin(Stdio::piped());
        command
            .env("PATH", env::join_paths(&folders).unwrap_or_default())
            .env("LESS", env::var_os("LESS").unwrap_or("FRX".into()));
        self.pager = command.spawn().ok();
        if let Some(input) = self.pager.as_mut().and_then(|pager| pager.stdin.take()) {
            self.stream = BufWriter::new(Box::new(input));
        }
    }

    pub fn line(&mut self, text: impl Display) -> io::Result<()> {
        self.styled(Style::Plain, text)
    }

    pub fn styled(&mut self, style: Style, text: impl Display) -> io::Result<()> {
        match style as u8 {
            code @ 1.. if self.has_colour => writeln!(self.stream, "\x1b[{code}m{text}\x1b[0m"),
            _ => writeln!(self.stream, "{text}"),
        }
    }

    /// Prints a verb's whole answer.
    pub fn json(&mut self, mut object: Value) -> Outcome {
        object["ok"] = true.into();
        self.line(object)?;
        Ok(ExitCode::SUCCESS)
    }

    /// Prints `object` or `lines`, whichever the user asked for.
    pub fn answer(&mut self, object: Value, lines: impl IntoIterator<Item: Display>) -> Outcome {
        if self.is_json {
            return self.json(object);
        }
        lines.into_iter().try_for_each(|line| self.line(line))?;
        Ok(ExitCode::SUCCESS)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }

    pub fn finish(&mut self) -> io::Result<()> {
        let flushed = self.flush();
        self.stream = BufWriter::with_capacity(0, Box::new(io::sink()));
        self.pager.take().map(|mut pager| pager.wait()).transpose()?;
        flushed
    }
}
