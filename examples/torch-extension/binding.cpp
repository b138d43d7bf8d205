#include <pybind11/pybind11.h>

void twice_on_gpu(long count, float* values);

// Use: twice.in_place(tensor), for a contiguous float32 tensor on the GPU.
PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("in_place", [](pybind11::object tensor) {
    auto address = tensor.attr("data_ptr")().cast<std::uintptr_t>();
    twice_on_gpu(tensor.attr("numel")().cast<long>(), reinterpret_cast<float*>(address));
  });
}
