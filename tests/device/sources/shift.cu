__global__ void shift(float* values, float step) { values[threadIdx.x] += step; }
