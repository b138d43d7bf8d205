// Runs a kernel, compares every result with the host's, and prints a checksum of them.
#include <cstdint>
#include <cstdio>
#include <vector>

__host__ __device__ uint32_t scramble(uint32_t value) {
  for (uint32_t round = 1; round <= 16; ++round) value = (value ^ value >> 13) * 2654435761u + round;
  return value;
}

__global__ void fill(uint32_t* results) {
  uint32_t index = blockIdx.x * blockDim.x + threadIdx.x;
  results[index] = scramble(index);
}

static bool failed(cudaError_t status) {
  if (status != cudaSuccess) std::fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(status));
  return status != cudaSuccess;
}

int main() {
  std::vector<uint32_t> results(1 << 20);
  size_t bytes = results.size() * sizeof(uint32_t);
  uint32_t* on_device;
  if (failed(cudaMalloc(&on_device, bytes))) return 2;
  fill<<<results.size() / 256, 256>>>(on_device);
  if (failed(cudaGetLastError())) return 2;
  if (failed(cudaMemcpy(results.data(), on_device, bytes, cudaMemcpyDeviceToHost))) return 2;

  uint64_t checksum = 0;
  for (uint32_t index = 0; index < results.size(); ++index) {
    if (results[index] != scramble(index)) {
      std::fprintf(stderr, "result %u is wrong\n", index);
      return 1;
    }
    checksum = checksum * 31 + results[index];
  }
  std::printf("%zu results are right, checksum %016llx\n", results.size(), (unsigned long long)checksum);
}
