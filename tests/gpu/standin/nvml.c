// A stand-in for NVIDIA's management library, and for the parts of libcuda that list GPUs and move memory.
//
// It serves the files in its own directory. `gpus` has a line for each GPU: UUID, MiB and model. A line that
// begins with MIG- is an instance of the GPU before it, and 0 MiB is a GPU that uses the host's memory.
// `held/PID` has the UUID and the MiB of each allocation. If `hidden` exists, it lists other ids, as in a container.
// `locked/PID` blocks a job's allocations, and `moved/PID` is its `held` file while that is on the host. Moving fails
// if `refuses-moving` exists, and moving back if `refuses-restoring` does.
// `mode-N` has the compute mode of GPU N, and `forbidden-N` keeps it from being opened. With -DDRIVER_535 the list of
// processes has that driver's long entries.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7 };
typedef struct { char uuid[96], model[96]; unsigned long long mib; } Gpu;
#ifdef DRIVER_535
typedef struct { unsigned pid; unsigned long long bytes; unsigned instances[4]; } Client;
int nvmlDeviceGetConfComputeMemSizeInfo(void) { return NOT_SUPPORTED; }
#else
typedef struct { unsigned pid; unsigned long long bytes; unsigned instances[2]; } Client;
#endif
static Gpu gpus[17];

static int is_mig(Gpu *gpu) { return !strncmp(gpu->uuid, "MIG-", 4); }

int nvmlInit_v2(void) {
  Dl_info self;
  dladdr(gpus, &self);
  if (gpus->uuid[0]) return 0;
  FILE *list = chdir(dirname(strdup(self.dli_fname))) ? NULL : fopen("gpus", "r");
  for (Gpu *gpu = gpus; list && fscanf(list, "%95s %llu %95[^\n]", gpu->uuid, &gpu->mib, gpu->model) == 3;) gpu++;
  return list ? 0 : 9;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu **found) {
  for (*found = gpus; (*found)->uuid[0]; ++*found)
    if (!is_mig(*found) && index-- == 0) return 0;
  return NOT_FOUND;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
  Gpu *gpu;
  for (*count = 0; !nvmlDeviceGetHandleByIndex_v2(*count, &gpu);) ++*count;
  return 0;
}

static FILE *setting(const char *name, Gpu *gpu) {
  char path[32];
  snprintf(path, sizeof path, "%s-%d", name, (int)(gpu - gpus));
  return fopen(path, "r");
}

int nvmlDeviceGetComputeMode(Gpu *gpu, int *mode) {
  FILE *file = setting("mode", gpu);
  *mode = file ? fgetc(file) - '0' : 0;
  return file ? fclose(file) : 0;
}

int nvmlDeviceGetUUID(Gpu *gpu, char *text, unsigned size) {
  return setting("forbidden", gpu) ? NO_PERMISSION : snprintf(text, size, "%s", gpu->uuid) < 0;
}

int nvmlDeviceGetName(Gpu *gpu, char *text, unsigned size) { return snprintf(text, size, "%s", gpu->model) < 0; }
int nvmlDeviceGetMigMode(Gpu *gpu, unsigned *now, unsigned *next) { return *now = *next = is_mig(gpu + 1), 0; }
int nvmlDeviceGetMaxMigDeviceCount(Gpu *gpu, unsigned *count) { return *count = 7, gpu == NULL; }

int nvmlDeviceGetMigDeviceHandleByIndex(Gpu *gpu, unsigned index, Gpu **found) {
  for (*found = gpu + 1; is_mig(*found); ++*found)
    if (index-- == 0) return 0;
  return NOT_FOUND;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Gpu *gpu, unsigned *count, Client *clients) {
  unsigned room = *count, shift = access("hidden", F_OK) ? 0 : 3000000;
  DIR *held = opendir("held");
  *count = 0;
  for (struct dirent *entry; (entry = readdir(held));) {
    char path[300], uuid[96];
    unsigned long long mib;
    int pid = atoi(entry->d_name);
    snprintf(path, sizeof path, "held/%s", entry->d_name);
    FILE *file = pid > 0 && !kill(pid, 0) ? fopen(path, "r") : NULL;
    if (file && fscanf(file, "%95s %llu", uuid, &mib) == 2 && !strcmp(uuid, gpu->uuid) && (*count)++ < room)
      clients[*count - 1] = (Client){pid + shift, mib << 20, {0, 0}};
    if (file) fclose(file);
  }
  closedir(held);
  return *count > room ? INSUFFICIENT_SIZE : 0;
}

// Each reading adds a byte to `readings`, so that a job can wait to have been seen.
int nvmlDeviceGetMemoryInfo(Gpu *gpu, unsigned long long memory[3]) {
  Client clients[256];
  unsigned count = 256;
  nvmlDeviceGetComputeRunningProcesses_v3(gpu, &count, clients);
  for (memory[2] = 0; count--;) memory[2] += clients[count].bytes;
  memory[0] = gpu->mib << 20, memory[1] = memory[0] - memory[2];
  FILE *readings = fopen("readings", "a");
  fputc('.', readings), fclose(readings);
  return gpu->mib ? 0 : NOT_SUPPORTED;
}

// To CUDA the last GPU is the fastest. Only a UUID's first eight digits may be other than zero.
int cuInit(unsigned flags) { return flags + nvmlInit_v2(); }
int cuDeviceGetCount(unsigned *count) { return nvmlDeviceGetCount_v2(count); }
int cuDeviceGet(unsigned *device, unsigned ordinal) { return nvmlDeviceGetCount_v2(device), *device -= ordinal + 1, 0; }

int cuDeviceGetUuid(unsigned char uuid[16], unsigned device) {
  Gpu *gpu;
  nvmlDeviceGetHandleByIndex_v2(device, &gpu);
  return sscanf(gpu->uuid, "GPU-%2hhx%2hhx%2hhx%2hhx", uuid, uuid + 1, uuid + 2, uuid + 3) != 4;
}

enum { RUNNING, LOCKED, CHECKPOINTED, CUDA_REFUSES = 801 };

static char *file_of(const char *folder, int pid) {
  char *path;
  return asprintf(&path, "%s/%d", folder, pid) < 0 ? NULL : path;
}

static int note(const char *what) {
  FILE *journal = fopen("journal", "a");
  return fprintf(journal, "%s\n", what), fclose(journal);
}

int cuCheckpointProcessGetState(int pid, int *state) {
  *state = !access(file_of("moved", pid), F_OK) ? CHECKPOINTED : !access(file_of("locked", pid), F_OK) ? LOCKED : RUNNING;
  return kill(pid, 0);
}

int cuCheckpointProcessLock(int pid) { return fclose(fopen(file_of("locked", pid), "w")) || note("locked"); }
int cuCheckpointProcessUnlock(int pid) { return note("unlocked") || unlink(file_of("locked", pid)); }

int cuCheckpointProcessCheckpoint(int pid) {
  return access("refuses-moving", F_OK) ? rename(file_of("held", pid), file_of("moved", pid)) || note("moved") : CUDA_REFUSES;
}

int cuCheckpointProcessRestore(int pid) {
  return access("refuses-restoring", F_OK) ? note("restored") || rename(file_of("moved", pid), file_of("held", pid)) : CUDA_REFUSES;
}
