#include <sycl/sycl.hpp>

// One image for each kernel gives one above the 512 bytes where compression starts, and one below.
class Scale;
class N;

void launch(sycl::queue& queue, float* values) {
  queue.single_task<Scale>([=] { values[0] = values[1] * values[2] + values[3]; });
  queue.single_task<N>([] {});
}
