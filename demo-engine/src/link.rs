//! The socket between the two ranks.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use trace_runtime::trace_execution;

use crate::matrix::Matrix;

pub(crate) struct Link {
    socket: UnixStream,
    sends_first: bool,
}

impl Link {
    pub(crate) fn from_stdin(rank: u32) -> io::Result<Self> {
        let socket = io::stdin().as_fd().try_clone_to_owned()?.into();
        Ok(Self { socket, sends_first: rank == 0 })
    }

    #[trace_execution(phase = "collective.all_reduce", fields(group = "tp", message_bytes = size_of_val(&*own.values)))]
    pub(crate) fn all_reduce(&mut self, mut own: Matrix) -> io::Result<Matrix> {
        let sent = own.to_bytes();
        let mut received = vec![0; sent.len()];
        // If both sent first, both could block on a full socket.
        if self.sends_first {
            self.socket.write_all(&sent)?;
            self.socket.read_exact(&mut received)?;
        } else {
            self.socket.read_exact(&mut received)?;
            self.socket.write_all(&sent)?;
        }
        let values = received.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
        own.add(&Matrix { width: own.width, values });
        Ok(own)
    }
}
