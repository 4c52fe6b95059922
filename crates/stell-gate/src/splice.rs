//! Joins two TCP connections through pipes, so that their bytes never enter this process.

use std::{io, os::fd::OwnedFd};

use rustix::{
    net::{Shutdown, shutdown},
    pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice},
};
use tokio::{io::Interest, net::TcpStream};

const PIPE_SIZE: usize = 1 << 20;
/// A user may have only so many large pipes, so a connection gets one once it has carried this much.
const WORTH_A_LARGE_PIPE: usize = 4 << 20;

pub async fn join(one: &TcpStream, other: &TcpStream) -> io::Result<()> {
    tokio::try_join!(pump(one, other), pump(other, one)).map(drop)
}

async fn pump(from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    let (out_of_pipe, into_pipe): (OwnedFd, OwnedFd) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
    let (flags, mut carried) = (SpliceFlags::MOVE | SpliceFlags::NONBLOCK, 0usize);
    loop {
        let mut held =
            from.async_io(Interest::READABLE, || Ok(splice(from, None, &into_pipe, None, PIPE_SIZE, flags)?)).await?;
        if held == 0 {
            return Ok(shutdown(to, Shutdown::Write)?);
        }
        if carried < WORTH_A_LARGE_PIPE && carried + held >= WORTH_A_LARGE_PIPE {
            // A small pipe is only slower.
            let _ = fcntl_setpipe_size(&into_pipe, PIPE_SIZE);
        }
        carried = carried.saturating_add(held);
        while held > 0 {
            held -= to.async_io(Interest::WRITABLE, || Ok(splice(&out_of_pipe, None, to, None, held, flags)?)).await?;
        }
    }
}
