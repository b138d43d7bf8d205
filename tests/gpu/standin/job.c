// A compiled job for the first stand-in GPU of nvml.c, which starts no other program.
//
//   cjob NAME MIB UNTIL [MIB UNTIL]...
//
// It takes each MIB in turn, or fails as CUDA's samples do, or by an abort if JOB_ABORTS is set. It keeps the memory
// until the journal has a line that begins with UNTIL, or for UNTIL milliseconds if that is a number.
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

static int journal;
static char gpu[96];

static int journal_has(const char *start) {
  char text[8192] = "\n", wanted[200];
  snprintf(wanted, sizeof wanted, "\n%s", start);
  return pread(journal, text + 1, sizeof text - 2, 0) > 0 && strstr(text, wanted);
}

static int used_by_others(void) {
  int total = 0, mib;
  DIR *held = opendir("held");
  for (struct dirent *entry; (entry = readdir(held));) {
    char path[300];
    int pid = atoi(entry->d_name);
    // A process that has exited or called exec has lost its memory.
    snprintf(path, sizeof path, "/proc/%d/fd/99", pid);
    if (pid <= 0 || pid == getpid() || access(path, F_OK)) continue;
    snprintf(path, sizeof path, "held/%d", pid);
    FILE *file = fopen(path, "r");
    if (file && fscanf(file, "%*s %d", &mib) == 1) total += mib;
    if (file) fclose(file);
  }
  closedir(held);
  return total;
}

static void hold(int mib) {
  char path[300];
  snprintf(path, sizeof path, "held/%d", getpid());
  FILE *file = fopen("draft", "w");
  fprintf(file, "%s %d", gpu, mib), fclose(file), rename("draft", path);
}

int main(int count, char **words) {
  int size;
  if (chdir(getenv("LD_LIBRARY_PATH")) || fscanf(fopen("gpus", "r"), "%95s %d", gpu, &size) != 2) return 2;
  journal = open("journal", O_RDWR | O_APPEND);
  dprintf(journal, "start %s %d\n", words[1], getpid());
  dprintf(2, "%s says hello\n", words[1]);
  dup2(open("/dev/nvidiactl", O_RDONLY), 99);
  for (int at = 2; at + 1 < count; at += 2) {
    int mib = atoi(words[at]);
    flock(journal, LOCK_EX);
    int total = mib + used_by_others();
    hold(total > size ? 0 : mib);
    dprintf(journal, "%s %s %s %d\n", total > size ? "short" : "took", words[1], gpu, total);
    flock(journal, LOCK_UN);
    if (total > size) {
      fprintf(stderr, "check failed: cudaErrorMemoryAllocation\n");
      return getenv("JOB_ABORTS") ? abort(), 1 : 1;
    }
    printf("%s has %d\n", words[1], mib), fflush(stdout);
    usleep(1000 * atoi(words[at + 1]));
    while (!atoi(words[at + 1]) && !journal_has(words[at + 1])) usleep(10000);
  }
}
