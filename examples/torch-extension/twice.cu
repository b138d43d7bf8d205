__global__ void kernel(long count, float* values) {
  long index = blockIdx.x * static_cast<long>(blockDim.x) + threadIdx.x;
  if (index < count) values[index] *= 2;
}

void twice_on_gpu(long count, float* values) { kernel<<<(count + 255) / 256, 256>>>(count, values); }
