//! Safe wrappers for the system calls that rustix leaves out or marks unsafe.

use std::{
    ffi::{CStr, c_long},
    io,
    mem::zeroed,
    net::{Ipv4Addr, Ipv6Addr},
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
    ptr,
};

use rustix::{
    mount::MountAttrFlags,
    process::{Pid, Signal},
    thread::UnshareFlags,
};

fn checked(result: impl Into<c_long>) -> io::Result<c_long> {
    let result = result.into();
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Forks into the namespaces named by `flags` and runs `child`, which gives the exit status.
///
/// A child inherits whatever locks other threads held, so this refuses to run in a process that has any.
pub fn fork(flags: i32, child: impl FnOnce() -> i32) -> io::Result<Pid> {
    // SAFETY: unsharing the address space changes nothing, and fails exactly when there are other threads.
    match checked(unsafe { libc::unshare(libc::CLONE_VM) }) {
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => return Err(io::Error::other("stell has threads")),
        _ => {}
    }
    // SAFETY: with no stack and no CLONE_VM this is a fork, and the process has one thread.
    let pid = checked(unsafe { libc::syscall(libc::SYS_clone, c_long::from(flags | libc::SIGCHLD), 0, 0, 0, 0) })?;
    Pid::from_raw(pid as i32).map_or_else(
        || {
            let status = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child)).unwrap_or(125);
            // SAFETY: always sound; it skips the parent's exit handlers and buffers.
            unsafe { libc::_exit(status) }
        },
        Ok,
    )
}

pub fn unshare(flags: UnshareFlags) -> io::Result<()> {
    assert!(!flags.contains(UnshareFlags::FILES));
    // SAFETY: only unsharing the descriptor table can invalidate what other threads hold.
    Ok(unsafe { rustix::thread::unshare_unsafe(flags) }?)
}

/// Overwrites what may hold the user's keys. For a freshly forked child.
pub fn wipe_arguments_and_environment() {
    unsafe extern "C" {
        static mut environ: *mut *mut libc::c_char;
        static program_invocation_name: *mut libc::c_char;
    }
    let lengths: Vec<usize> = std::env::args_os().map(|word| word.len() + 1).collect();
    if let [name, rest @ ..] = &lengths[..] {
        // SAFETY: this is the first argument, and the kernel lays the others out right behind it, in writable memory.
        unsafe { libc::explicit_bzero(program_invocation_name.add(*name).cast(), rest.iter().sum()) };
    }
    // SAFETY: the child has one thread, and `environ` is a null-terminated list of writable strings.
    unsafe {
        let mut entry = environ;
        while !entry.is_null() && !(*entry).is_null() {
            libc::explicit_bzero((*entry).cast(), libc::strlen(*entry));
            entry = entry.add(1);
        }
        libc::clearenv();
    }
}

/// Closes every descriptor above the standard three but `kept`. For a freshly forked child, which never returns to
/// the code that owns them.
pub fn close_all_but(kept: BorrowedFd) -> io::Result<()> {
    let kept = kept.as_raw_fd() as u32;
    for (first, last) in [(3, kept - 1), (kept + 1, u32::MAX)] {
        if first <= last {
            // SAFETY: see above; nothing uses or drops these descriptors again.
            checked(unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) })?;
        }
    }
    Ok(())
}

/// Adds attributes to a mount and to those below it.
pub fn restrict_mount(mount: BorrowedFd, attributes: MountAttrFlags, recursive: bool) -> io::Result<()> {
    let request = libc::mount_attr { attr_set: attributes.bits().into(), attr_clr: 0, propagation: 0, userns_fd: 0 };
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    // SAFETY: the path and the request are valid for the call, and the size is the request's.
    checked(unsafe {
        libc::syscall(libc::SYS_mount_setattr, mount.as_raw_fd(), c"".as_ptr(), flags, &request, size_of_val(&request))
    })
    .map(drop)
}

fn configure_interface(
    socket: BorrowedFd,
    name: &CStr,
    action: u64,
    fill: impl FnOnce(&mut libc::ifreq),
) -> io::Result<()> {
    // SAFETY: all zeroes is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { zeroed() };
    for (slot, &byte) in request.ifr_name.iter_mut().zip(name.to_bytes()) {
        *slot = byte as libc::c_char;
    }
    fill(&mut request);
    // SAFETY: both actions used here read one `ifreq`.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), action as _, &request) }).map(drop)
}

/// Brings loopback up, with `alias` as a second address.
pub fn raise_loopback(socket: BorrowedFd, alias: Ipv4Addr) -> io::Result<()> {
    configure_interface(socket, c"lo", libc::SIOCSIFFLAGS, |request| {
        request.ifr_ifru.ifru_flags = libc::IFF_UP as i16
    })?;
    let mut address = libc::sockaddr { sa_family: libc::AF_INET as u16, sa_data: [0; 14] };
    address.sa_data[2..6].copy_from_slice(&alias.octets().map(|octet| octet as libc::c_char));
    configure_interface(socket, c"lo:1", libc::SIOCSIFADDR, |request| request.ifr_ifru.ifru_addr = address)
}

pub fn add_ipv6_to_loopback(socket: BorrowedFd, alias: Ipv6Addr) -> io::Result<()> {
    let request =
        libc::in6_ifreq { ifr6_addr: libc::in6_addr { s6_addr: alias.octets() }, ifr6_prefixlen: 128, ifr6_ifindex: 1 };
    // SAFETY: on an IPv6 socket this action reads one `in6_ifreq`.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFADDR as _, &request) }).map(drop)
}

/// The kernel's Landlock version, asked by system call: its files in /sys are often not mounted.
pub fn landlock_version() -> io::Result<u32> {
    // SAFETY: with the version flag the kernel reads no attributes.
    checked(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, ptr::null::<u8>(), 0, 1) })
        .map(|version| version as u32)
}

pub fn install_filter(program: &[libc::sock_filter], with_listener: bool) -> io::Result<Option<OwnedFd>> {
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
    let listener = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW | if with_listener { listener } else { 0 };
    // SAFETY: the kernel only reads the program, which outlives the call.
    let result = checked(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) })?;
    // SAFETY: with the listener flag the result is a new descriptor.
    Ok(with_listener.then(|| unsafe { OwnedFd::from_raw_fd(result as i32) }))
}

pub fn has_seccomp_filter() -> bool {
    // SAFETY: this option takes no arguments.
    unsafe { libc::prctl(libc::PR_GET_SECCOMP) != 0 }
}

pub fn next_paused_call(listener: BorrowedFd) -> io::Result<libc::seccomp_notif> {
    // SAFETY: all zeroes is a valid notification, and the kernel requires it.
    let mut call: libc::seccomp_notif = unsafe { zeroed() };
    // SAFETY: the request writes one notification.
    checked(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) })?;
    Ok(call)
}

pub fn resume_call(listener: BorrowedFd, id: u64) -> io::Result<()> {
    let answer =
        libc::seccomp_notif_resp { id, val: 0, error: 0, flags: libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 };
    // SAFETY: the request reads one answer.
    checked(unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) }).map(drop)
}

/// Reads another process's memory up to the first page that is not mapped.
pub fn read_memory(pid: u32, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: buffer.len() };
    // SAFETY: the local range is `buffer`; the kernel checks the remote one.
    checked(unsafe { libc::process_vm_readv(pid as i32, &local, 1, &remote, 1, 0) } as c_long).map(|read| read as usize)
}

fn signal_set(signals: &[Signal]) -> libc::sigset_t {
    // SAFETY: all zeroes is the empty set, and every `Signal` is a valid member.
    unsafe {
        let mut set = zeroed();
        for signal in signals {
            libc::sigaddset(&mut set, signal.as_raw());
        }
        set
    }
}

/// Makes `signals` the only ones that this thread blocks.
pub fn block_only(signals: &[Signal]) {
    // SAFETY: the set is valid and the old one is not asked for.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &signal_set(signals), ptr::null_mut()) };
}

pub fn is_ignored(signal: Signal) -> bool {
    // SAFETY: with no new action this only writes the current one, for which all zeroes is a valid start.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        libc::sigaction(signal.as_raw(), ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

pub fn restore_default_action(signal: Signal) {
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(signal.as_raw(), libc::SIG_DFL) };
}

/// Signals as a descriptor to poll. Threads started later inherit the blocking.
pub struct Signals(OwnedFd);

impl Signals {
    pub fn catch(signals: &[Signal]) -> io::Result<Self> {
        block_only(signals);
        // SAFETY: the set is valid.
        let descriptor =
            checked(unsafe { libc::signalfd(-1, &signal_set(signals), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) })?;
        // SAFETY: the descriptor is new.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(descriptor as i32) }))
    }

    /// Lets a pending `signal` take its default action.
    pub fn let_through(&self, signal: Signal) {
        for change in [libc::SIG_UNBLOCK, libc::SIG_BLOCK] {
            // SAFETY: the set is valid and the old one is not asked for.
            unsafe { libc::pthread_sigmask(change, &signal_set(&[signal]), ptr::null_mut()) };
        }
    }

    pub fn next(&self) -> Option<Signal> {
        let mut record = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut record).ok()?;
        Signal::from_named_raw(i32::from_ne_bytes(*record.first_chunk()?))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        while self.next().is_some() {}
        block_only(&[]);
    }
}

/// Signals every other process of this PID namespace. Outside a sandbox's init it does nothing.
pub fn signal_all_others(signal: Signal) {
    if rustix::process::getpid().is_init() {
        // SAFETY: sending a signal touches no memory.
        unsafe { libc::kill(-1, signal.as_raw()) };
    }
}

/// For a child that is about to exit.
pub fn close_standard_streams() {
    // SAFETY: nothing uses them again.
    unsafe { libc::syscall(libc::SYS_close_range, 0, 2, 0) };
}

/// Makes a keyring call that is invalid, so that only a filter answers it with EPERM.
pub fn keyring_is_refused() -> bool {
    // SAFETY: the kernel knows no such operation and reads no argument.
    checked(unsafe { libc::syscall(libc::SYS_keyctl, -1) })
        .is_err_and(|error| error.raw_os_error() == Some(libc::EPERM))
}
