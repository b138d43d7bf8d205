// What the kernel's host stub needs, so that it compiles without ROCm. -DNAME=... names the kernel.
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);

__attribute__((global)) void NAME(float* values, float factor) { values[0] *= factor; }
