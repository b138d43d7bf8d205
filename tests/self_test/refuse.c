/* refuse WHAT ERRNO COMMAND...: runs the command under a seccomp filter, as a sandbox would. The system calls for WHAT
 * fail with ERRNO. With an ERRNO of 0 they report success, and do nothing. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A call is refused if its argument at `place` has `value`. */
static const struct { const char *what; unsigned call, place, value; } RULES[] = {
    {"pause", SYS_kill, 1, SIGSTOP},  {"pause", SYS_pidfd_send_signal, 1, SIGSTOP},
    {"kill", SYS_kill, 1, SIGKILL},   {"kill", SYS_pidfd_send_signal, 1, SIGKILL},
    {"pidfd", SYS_pidfd_send_signal, 3, 0},
    /* ramjob reads the files of /proc with pread, from their start. */
    {"figures", SYS_pread64, 3, 0},
    {"lifeline", SYS_fcntl, 1, F_SETOWN},
    {"group", SYS_setpgid, 0, 0},
    {"socket", SYS_socket, 2, 0},
};

int main(int argc, char **argv) {
  if (argc < 4 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)) return 100;
  for (size_t at = 0; at < sizeof RULES / sizeof *RULES; at++) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, RULES[at].call, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args) + 8 * RULES[at].place),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, RULES[at].value, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | atoi(argv[2])),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    if (!strcmp(RULES[at].what, argv[1]) && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) return 101;
  }
  execvp(argv[3], argv + 3);
  return 102;
}
