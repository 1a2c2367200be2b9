//! A channel whose receiver can be waited for with epoll. Each sender bounds what it has under way.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
    sync::{Arc, mpsc},
};

use nix::sys::eventfd::{EfdFlags, EventFd};

pub(crate) struct Sender<T> {
    messages: mpsc::Sender<T>,
    bell: Arc<EventFd>,
}

pub(crate) struct Receiver<T> {
    messages: mpsc::Receiver<T>,
    bell: Arc<EventFd>,
}

pub(crate) fn channel<T>() -> io::Result<(Sender<T>, Receiver<T>)> {
    let bell = Arc::new(EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC)?);
    let (sender, receiver) = mpsc::channel();
    Ok((Sender { messages: sender, bell: bell.clone() }, Receiver { messages: receiver, bell }))
}

impl<T> Sender<T> {
    /// If the receiver is gone, the process is ending.
    pub(crate) fn send(&self, message: T) {
        if self.messages.send(message).is_ok() {
            self.wake();
        }
    }

    /// Makes the receiver readable without a message.
    pub(crate) fn wake(&self) {
        let _ = self.bell.write(1);
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self { messages: self.messages.clone(), bell: self.bell.clone() }
    }
}

impl<T> Receiver<T> {
    /// Takes up to `most` messages. The receiver stays readable if more may be left.
    pub(crate) fn take(&self, most: usize) -> Vec<T> {
        let _ = self.bell.read();
        let messages = Vec::from_iter(self.messages.try_iter().take(most));
        if messages.len() == most {
            let _ = self.bell.write(1);
        }
        messages
    }
}

impl<T> AsFd for Receiver<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}
