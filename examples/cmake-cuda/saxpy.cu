#include "saxpy.h"

__global__ void kernel(int count, float a, const float* x, float* y) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count) y[index] += a * x[index];
}

bool saxpy(float a, const std::vector<float>& x, std::vector<float>& y) {
  const int count = static_cast<int>(x.size());
  const size_t bytes = count * sizeof(float);
  float* device = nullptr;
  if (cudaMalloc(&device, 2 * bytes) != cudaSuccess) return false;
  cudaMemcpy(device, x.data(), bytes, cudaMemcpyHostToDevice);
  cudaMemcpy(device + count, y.data(), bytes, cudaMemcpyHostToDevice);
  kernel<<<(count + 255) / 256, 256>>>(count, a, device, device + count);
  const bool done = cudaMemcpy(y.data(), device + count, bytes, cudaMemcpyDeviceToHost) == cudaSuccess;
  cudaFree(device);
  return done;
}
