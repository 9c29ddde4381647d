"""Which system calls a sandbox may make.

A call that is not named here fails with EPERM, and one newer than this table with ENOSYS, so that
libraries fall back. Among the refused: mount and its family, setns, bpf, keyctl, perf_event_open,
userfaultfd, fanotify, open_by_handle_at, quotactl, modules, kexec, swap, reboot, clocks, syslog.
"""

from __future__ import annotations

import errno
import os
import stat

from crannog.guest import linux
from crannog.providers.native.seccomp.bpf import ALLOW, ASK, COOKIE, Rule, any_bit, equals, fail, high, low

_ALLOWED = {
    "files": """
        access chdir chown close close_range copy_file_range creat dup dup2 dup3 faccessat faccessat2
        fadvise64 fallocate fchdir chmod fchmod fchmodat fchmodat2 fchown fchownat fcntl fdatasync flock fstat
        fstatfs fsync ftruncate futimesat getcwd getdents getdents64 ioctl lchown link linkat lseek lstat
        mkdir mkdirat mknod mknodat name_to_handle_at newfstatat open openat openat2 pipe pipe2 pread64 preadv
        preadv2 pwrite64 pwritev pwritev2 read readahead readlink readlinkat readv rename renameat renameat2
        rmdir sendfile splice stat statfs statx symlink symlinkat sync sync_file_range syncfs tee truncate
        umask unlink unlinkat utime utimensat utimes vmsplice write writev chroot""",
    "extended attributes": """
        fgetxattr flistxattr fremovexattr fsetxattr getxattr getxattrat lgetxattr listxattr listxattrat
        llistxattr lremovexattr lsetxattr removexattr removexattrat setxattr setxattrat""",
    "waiting for events": """
        epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2
        inotify_add_watch inotify_init inotify_init1 inotify_rm_watch io_cancel io_destroy io_getevents
        io_pgetevents io_setup io_submit poll ppoll pselect6 select""",
    "memory": """
        brk get_mempolicy madvise map_shadow_stack mbind membarrier memfd_create mincore mlock mlock2 mlockall
        mmap mprotect mremap mseal msync munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect
        set_mempolicy""",
    "processes and threads": """
        arch_prctl execve execveat exit exit_group fork futex futex_requeue futex_wait futex_waitv futex_wake
        get_robust_list getpgid getpgrp getpid getppid getrlimit getrusage getsid gettid pidfd_open prctl
        restart_syscall rseq set_robust_list set_tid_address setpgid setsid vfork wait4 waitid""",
    "scheduling": """
        getcpu getpriority ioprio_get ioprio_set sched_get_priority_max sched_get_priority_min
        sched_getaffinity sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval
        sched_setaffinity sched_setattr sched_setparam sched_setscheduler sched_yield setpriority""",
    "signals": """
        kill pause pidfd_send_signal rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn
        rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo sigaltstack signalfd signalfd4 tgkill tkill""",
    "time": """
        adjtimex alarm clock_adjtime clock_getres clock_gettime clock_nanosleep getitimer gettimeofday
        nanosleep setitimer time timer_create timer_delete timer_getoverrun timer_gettime timer_settime
        timerfd_create timerfd_gettime timerfd_settime times""",
    "users, within the sandbox's own": """
        capget capset getegid geteuid getgid getgroups getresgid getresuid getuid setfsgid setfsuid setgid
        setgroups setregid setresgid setresuid setreuid setuid""",
    "sockets that exist already": """
        accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg recvmsg
        sendmmsg sendmsg sendto setsockopt shutdown""",
    "System V and POSIX IPC, in the sandbox's own namespace": """
        mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink msgctl msgget msgrcv msgsnd
        semctl semget semop semtimedop shmat shmctl shmdt shmget""",
    "debuggers": "process_vm_readv process_vm_writev ptrace",
    "programs that confine themselves further": """
        landlock_add_rule landlock_create_ruleset landlock_restrict_self seccomp""",
    "facts": "getrandom sysinfo uname",
}

_NAMESPACES = (
    linux.CLONE_NEWCGROUP
    | linux.CLONE_NEWIPC
    | linux.CLONE_NEWNET
    | linux.CLONE_NEWNS
    | linux.CLONE_NEWPID
    | linux.CLONE_NEWUSER
    | linux.CLONE_NEWUTS
)
_AF_UNIX, _AF_INET, _AF_INET6, _AF_NETLINK = 1, 2, 10, 16
_IP_ICMP_TCP_UDP_ICMPV6 = (0, 1, 6, 17, 58)
_NETLINK_ROUTE_SOCK_DIAG = (0, 4)
_PLAIN_PERSONALITIES = (0, 0x8, 0x20000, 0x20008, 0x40000, 0xFFFFFFFF)  # 0x40000: gdb turns off ASLR.
_FALLOC_FL_PUNCH_HOLE = 0x2
_FS_IOC_PREALLOCATE = (0x40305828, 0x4030582A, 0x40305839)  # RESVSP, RESVSP64, ZERO_RANGE.
_SET_ID = stat.S_ISUID | stat.S_ISGID
_CREATES = os.O_CREAT | os.O_TMPFILE & ~os.O_DIRECTORY

_EPERM, _ENOSYS, _IGNORE = fail(errno.EPERM), fail(errno.ENOSYS), fail(0)


def rules(
    *,
    guard_set_id: bool,
    guard_disk: bool,
    lock_affinity: bool,
    supervised: bool,
    tag_limit: int = linux.RLIMIT_LOCKS,
) -> dict[str, list[Rule]]:
    """For each call, the first rule whose conditions all hold decides."""
    table: dict[str, list[Rule]] = {
        name: [([], ALLOW)] for names in _ALLOWED.values() for name in names.split()
    }
    table |= _by_argument(tag_limit)
    if guard_set_id:
        table |= _without_set_id(ASK if supervised else _EPERM)
    if guard_disk:  # Preallocation takes gigabytes faster than a watchdog can look.
        table["fallocate"] = [
            ([any_bit(low(1), _FALLOC_FL_PUNCH_HOLE)], ALLOW),
            ([], ASK if supervised else fail(errno.EOPNOTSUPP)),
        ]
        table["ioctl"] = [([equals(low(1), *_FS_IOC_PREALLOCATE)], fail(errno.EOPNOTSUPP)), ([], ALLOW)]
    if lock_affinity:  # With no CPU cgroup, the set of CPUs is the cap.
        table["sched_setaffinity"] = [([], _IGNORE)]
    return table


def _by_argument(tag_limit: int) -> dict[str, list[Rule]]:
    no_family: Rule = ([], fail(errno.EAFNOSUPPORT))
    return {
        "clone": [([any_bit(low(0), _NAMESPACES)], _EPERM), ([], ALLOW)],
        "unshare": [
            ([*COOKIE, equals(low(0), linux.CLONE_NEWCGROUP)], ALLOW),
            ([any_bit(low(0), _NAMESPACES | linux.CLONE_NEWTIME)], _EPERM),
            ([], ALLOW),
        ],
        # Their arguments lie in memory, where a filter cannot see them.
        "clone3": [(COOKIE, ALLOW), ([], _ENOSYS)],
        "io_uring_setup": [([], _ENOSYS)],
        "io_uring_enter": [([], _ENOSYS)],
        "io_uring_register": [([], _ENOSYS)],
        # Rare families and protocols load modules that few have read, and vsock ignores namespaces.
        "socket": [
            ([equals(low(0), _AF_UNIX)], ALLOW),
            ([equals(low(0), _AF_INET, _AF_INET6), equals(low(2), *_IP_ICMP_TCP_UDP_ICMPV6)], ALLOW),
            ([equals(low(0), _AF_NETLINK), equals(low(2), *_NETLINK_ROUTE_SOCK_DIAG)], ALLOW),
            ([equals(low(0), _AF_INET, _AF_INET6, _AF_NETLINK)], fail(errno.EPROTONOSUPPORT)),
            no_family,
        ],
        "socketpair": [([equals(low(0), _AF_UNIX)], ALLOW), no_family],
        "personality": [([equals(low(0), *_PLAIN_PERSONALITIES)], ALLOW), ([], _EPERM)],
        # One limit tags a command's tree. Changing it must seem to work, or PAM refuses sudo.
        "setrlimit": [([equals(low(0), tag_limit)], _IGNORE), ([], ALLOW)],
        "prlimit64": [
            ([equals(low(2), 0), equals(high(2), 0)], ALLOW),
            (COOKIE, ALLOW),
            ([equals(low(0), 1)], _EPERM),  # The guest.
            ([equals(low(1), tag_limit)], _IGNORE),
            ([], ALLOW),
        ],
    }


def _without_set_id(on_chmod: int) -> dict[str, list[Rule]]:
    """`nosuid` stops a set-id file from working in the sandbox, not from being left on the host."""
    table: dict[str, list[Rule]] = {"openat2": [(COOKIE, ALLOW), ([], _ENOSYS)]}
    for name, mode in {"chmod": 1, "fchmod": 1, "fchmodat": 2, "fchmodat2": 2}.items():
        table[name] = [(COOKIE, ALLOW), ([any_bit(low(mode), _SET_ID)], on_chmod), ([], ALLOW)]
    for name, mode in {"creat": 1, "mknod": 1, "mknodat": 2}.items():
        table[name] = [([any_bit(low(mode), _SET_ID)], _EPERM), ([], ALLOW)]
    for name, flags in {"open": 1, "openat": 2}.items():
        table[name] = [
            ([any_bit(low(flags), _CREATES), any_bit(low(flags + 1), _SET_ID)], _EPERM),
            ([], ALLOW),
        ]
    return table
