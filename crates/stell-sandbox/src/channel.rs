//! Typed messages, with descriptors, between the host, init and the command.

use std::{
    ffi::OsString,
    io::{self, IoSlice, IoSliceMut, Read},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    time::Duration,
};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, send, sendmsg,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::Failure;

/// The kernel passes no more than this in one message.
pub const MOST_DESCRIPTORS: usize = 253;

/// From the host, after the plan.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    UseCopy(OsString),
    /// With the time after which init ends the run itself, should stell be stopped or blocked.
    Start(Option<Duration>),
    /// For the command's process group; stopping and continuing are for every process.
    Signal(i32),
    /// Kills everything in the run.
    End,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Entered,
    NeedsCopy(String),
    /// Carries the terminal if there is one, then the doorway, DNS over UDP, DNS over TCP and the plan's ports.
    Prepared {
        has_terminal: bool,
    },
    /// From the command to init; carries the seccomp listener if there is one.
    Confined,
    Suspended,
    Missed(Vec<OsString>),
    Exited(i32),
    Signalled(i32),
    Failed(Failure),
}

pub struct Channel(pub UnixStream);

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(near, far)| (Self(near), Self(far)))
    }

    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
        let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
        let frame = [&(body.len() as u32).to_ne_bytes(), &body[..]].concat();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
            return Err(io::Error::other("too many descriptors"));
        }
        let mut sent = sendmsg(&self.0, &[IoSlice::new(&frame)], &mut control, SendFlags::NOSIGNAL)?;
        while sent < frame.len() {
            sent += send(&self.0, &frame[sent..], SendFlags::NOSIGNAL)?;
        }
        Ok(())
    }

    /// Returns `None` once the other side is gone.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
        let mut length = [0; 4];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::WAITALL;
        match recvmsg(&self.0, &mut [IoSliceMut::new(&mut length)], &mut control, flags) {
            Ok(received) if received.bytes == length.len() => {}
            Ok(_) | Err(rustix::io::Errno::CONNRESET) => return Ok(None),
            Err(error) => return Err(error.into()),
        }
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(passed) = message {
                descriptors.extend(passed);
            }
        }
        let mut body = vec![0; u32::from_ne_bytes(length) as usize];
        (&self.0).read_exact(&mut body)?;
        Ok(Some((postcard::from_bytes(&body).map_err(io::Error::other)?, descriptors)))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
