//! The seccomp filter.
//!
//! It is a deny-list: namespaces and Landlock are the boundary, and an allow-list would break each new program. It
//! closes what namespaces do not separate (keyrings, vsock, terminals) and the large kernel interfaces that ordinary
//! work does not need. It is assembled here because seccompiler has no notify action and ignores x32 numbers.

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO,
    SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_USER_NOTIF, c_long, sock_filter,
};
use rustix::process::{WaitOptions, waitpid};

use crate::sys;

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;
const FIRST_X32_NUMBER: u32 = 0x4000_0000;

/// libc lacks these on some architectures.
pub const SYS_RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };
const SYS_OPEN_TREE_ATTR: c_long = 467;

const REFUSED: &[c_long] = &[
    libc::SYS_add_key,
    libc::SYS_bpf,
    libc::SYS_delete_module,
    libc::SYS_finit_module,
    libc::SYS_fsconfig,
    libc::SYS_fsmount,
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_init_module,
    libc::SYS_kexec_load,
    libc::SYS_keyctl,
    libc::SYS_mount,
    libc::SYS_mount_setattr,
    libc::SYS_move_mount,
    libc::SYS_open_by_handle_at,
    libc::SYS_open_tree,
    SYS_OPEN_TREE_ATTR,
    libc::SYS_perf_event_open,
    libc::SYS_pivot_root,
    libc::SYS_request_key,
    libc::SYS_setns,
    libc::SYS_syslog,
    libc::SYS_umount2,
    libc::SYS_userfaultfd,
];

/// Their arguments are in memory, where a filter cannot look. Told that they do not exist, programs fall back.
const ABSENT: &[c_long] = &[libc::SYS_clone3, libc::SYS_io_uring_setup];

const RENAMES: &[c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rename,
    SYS_RENAMEAT,
    libc::SYS_renameat2,
];

pub const OPENS: &[c_long] = &[libc::SYS_execve, libc::SYS_newfstatat, libc::SYS_openat, libc::SYS_statx];

#[derive(Clone, Copy)]
pub struct Options {
    pub watch_renames: bool,
    pub watch_opens: bool,
    pub freeze_affinity: bool,
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn load(offset: u32) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

/// The low half only: the kernel ignores the rest of each argument checked here.
fn load_argument(index: u32) -> sock_filter {
    load(16 + 8 * index)
}

fn answer(action: u32) -> sock_filter {
    statement(BPF_RET | BPF_K, action)
}

fn fail(errno: i32) -> u32 {
    SECCOMP_RET_ERRNO | errno as u32
}

/// Runs `body`, which must end in an answer, if the loaded value passes `test` against any of `values`.
fn when(test: u32, values: impl IntoIterator<Item = u32>, body: &[sock_filter]) -> Vec<sock_filter> {
    let values: Vec<u32> = values.into_iter().collect();
    let jumps = values.iter().enumerate().map(|(index, &k)| {
        let to_body = (values.len() - 1 - index) as u8;
        sock_filter {
            jt: to_body,
            jf: if to_body == 0 { body.len() as u8 } else { 0 },
            ..statement(BPF_JMP | test | BPF_K, k)
        }
    });
    jumps.chain(body.iter().copied()).collect()
}

fn on_calls(calls: &[c_long], body: &[sock_filter]) -> Vec<sock_filter> {
    when(BPF_JEQ, calls.iter().map(|&call| call as u32), body)
}

fn by_argument(index: u32, test: u32, values: &[u32], matched: u32, otherwise: u32) -> Vec<sock_filter> {
    [vec![load_argument(index)], when(test, values.iter().copied(), &[answer(matched)]), vec![answer(otherwise)]]
        .concat()
}

pub fn program(options: Options) -> Vec<sock_filter> {
    let (allow, refuse) = (SECCOMP_RET_ALLOW, fail(libc::EPERM));
    let typing = [libc::TIOCSTI as u32, libc::TIOCLINUX as u32];
    let families = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK].map(|family| family as u32);
    let other_architecture = sock_filter { jt: 1, ..statement(BPF_JMP | BPF_JEQ | BPF_K, ARCHITECTURE) };
    let mut parts = vec![
        vec![load(4), other_architecture, answer(SECCOMP_RET_KILL_PROCESS), load(0)],
        on_calls(&[libc::SYS_ioctl], &by_argument(1, BPF_JEQ, &typing, refuse, allow)),
        when(BPF_JGE, [FIRST_X32_NUMBER], &[answer(fail(libc::ENOSYS))]),
        on_calls(
            &[libc::SYS_socket, libc::SYS_socketpair],
            &by_argument(0, BPF_JEQ, &families, allow, fail(libc::EAFNOSUPPORT)),
        ),
        on_calls(
            &[libc::SYS_clone, libc::SYS_unshare],
            &by_argument(0, BPF_JSET, &[libc::CLONE_NEWUSER as u32], refuse, allow),
        ),
        on_calls(REFUSED, &[answer(refuse)]),
        on_calls(ABSENT, &[answer(fail(libc::ENOSYS))]),
    ];
    if options.watch_renames {
        parts.push(on_calls(RENAMES, &[answer(SECCOMP_RET_USER_NOTIF)]));
    }
    if options.watch_opens {
        parts.push(on_calls(OPENS, &[answer(SECCOMP_RET_USER_NOTIF)]));
    }
    if options.freeze_affinity {
        parts.push(on_calls(&[libc::SYS_sched_setaffinity], &[answer(refuse)]));
    }
    parts.push(vec![answer(allow)]);
    parts.concat()
}

/// A process can have one listener, and WSL2 and some containers have taken it. Trying is final, so a child tries.
pub fn listener_is_free() -> bool {
    if !sys::has_seccomp_filter() {
        return true;
    }
    let attempt = || i32::from(sys::install_filter(&[answer(SECCOMP_RET_ALLOW)], true).is_err());
    let status = sys::fork(0, attempt).ok().and_then(|child| waitpid(Some(child), WaitOptions::empty()).ok()?);
    status.is_some_and(|(_, status)| status.exit_status() == Some(0))
}
