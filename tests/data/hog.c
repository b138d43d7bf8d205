/* hog MIB RAMP_MS HOLD_MS [-arch=sm_N]: touches MIB of memory over RAMP_MS, and holds it for HOLD_MS.
 * It counts time in short sleeps, so it makes no progress while it is stopped. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { STEP_MS = 5, PAGE = 4096 };

int main(int argc, char **argv) {
  if (argc < 4) return 2;
  size_t size = (size_t)atol(argv[1]) << 20, touched = 0;
  long steps = atol(argv[2]) / STEP_MS + 1;
  volatile char *memory = mmap(NULL, size + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return 3;
  for (long step = 1; step <= steps; step++) {
    for (; touched < size / steps * step; touched += PAGE) memory[touched] = 1;
    usleep(STEP_MS * 1000);
  }
  for (long held = 0; held < atol(argv[3]); held += STEP_MS) usleep(STEP_MS * 1000);
  return 0;
}
