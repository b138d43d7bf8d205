// starter CALL PROGRAM SOURCE: compiles SOURCE with PROGRAM, which it starts by the C library's function CALL.
// It exits with the compiler's status, or prints why that could not be started.
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

// More arguments than go in registers, and with MANY far more than a small stack could hold.
#define FLAGS "-DA=1", "-DB=2", "-DC=3", "-DD=4", "-DE=5", "-DF=6", "-DG=7", "-DLAST='8'"
#define IS(name) !strcmp(call, name)
static char *call, *program, *source, *args[100020], *variables[3000];

static void *start(void *unused) {
  char line[999];
  snprintf(line, sizeof line, "%s -c %s \"-DLAST='8'\"", program, source);
  if (IS("system")) exit(WEXITSTATUS(system(line)));
  if (IS("popen")) {
    FILE *output = popen(line, "r");
    /* Closing the pipe unread could end the command with SIGPIPE. */
    while (fgetc(output) != EOF) {}
    exit(WEXITSTATUS(pclose(output)));
  }
  pid_t pid;
  volatile int error = 0;
  if (IS("posix_spawn")) error = posix_spawn(&pid, program, 0, 0, args, variables);
  else if (IS("posix_spawnp")) error = posix_spawnp(&pid, program, 0, 0, args, variables);
  else if (!(pid = vfork())) {
    if (IS("execve")) execve(program, args, variables);
    if (IS("execv")) execv(program, args);
    if (IS("execvp")) execvp(program, args);
    if (IS("execvpe")) execvpe(program, args, variables);
    if (IS("execl")) execl(program, program, "-c", source, FLAGS, NULL);
    if (IS("execlp")) execlp(program, program, "-c", source, FLAGS, NULL);
    if (IS("execle")) execle(program, program, "-c", source, FLAGS, NULL, variables);
    error = errno;
    _exit(1);
  }
  if (error) exit(printf("%s: error %d\n", call, error) > 0);
  int status;
  waitpid(pid, &status, 0);
  exit(WEXITSTATUS(status));
  return unused;
}

int main(int argc, char **argv) {
  call = argv[1], program = argv[2], source = argv[argc - 1];
  char *first[] = {program, "-c", source, FLAGS};
  int count = sizeof first / sizeof *first, set = 0;
  memcpy(args, first, sizeof first);
  for (; environ[set]; set++) variables[set] = environ[set];
  for (int more = 0; getenv("MANY") && more < 100000; more++) {
    args[count++] = "-w";
    if (more < 2000) asprintf(&variables[set++], "V%d=", more);
  }
  pthread_t thread;
  pthread_attr_t small;
  pthread_attr_init(&small);
  pthread_attr_setstacksize(&small, 128 << 10);
  pthread_create(&thread, &small, start, 0);
  pthread_join(thread, 0);
}
