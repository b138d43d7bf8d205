/* A library to preload into the self-test. It breaks the part that $SABOTAGE names, where no system call stands for it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int is(const char *part) { return !strcmp(getenv("SABOTAGE") ? getenv("SABOTAGE") : "", part); }

__attribute__((constructor)) static void sabotage(int argc, char **argv) {
  if (argc < 3) return;
  /* The shim takes itself for a part of another compile, and so starts its compiler at once. */
  if (is("holding") && !strcmp(argv[argc - 1], "held.o")) setenv("_RAMJOB_INSIDE", "1", 1);
  /* The shim that the hook starts only runs the compiler. */
  if (is("intercepting") && !strcmp(argv[argc - 1], "first.o")) setenv("RAMJOB_DISABLE", "1", 1);
  /* A step fails if it has run before. */
  if (is("retrying") && !strcmp(argv[1], "step")) {
    char pulse[64];
    snprintf(pulse, sizeof pulse, "%.*spulse-0", (int)strlen(argv[2]) - 1, argv[2]);
    if (!access(pulse, F_OK)) _exit(7);
  }
  /* As on an overloaded machine, each supervisor and each compiler is slow to start. */
  if (is("speed") && (!strcmp(argv[1], "self-test-build") || (!strcmp(argv[1], "-c") && strstr(argv[0], "gcc")))) sleep(2);
  while (is("hanging") && !strcmp(argv[1], "self-test-build")) pause();
}
