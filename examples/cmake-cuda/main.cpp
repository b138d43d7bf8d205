#include <cstdio>

#include "saxpy.h"

int main() {
  std::vector<float> x(1000, 3), y(1000, 1);
  if (saxpy(2, x, y)) {
    std::printf("saxpy: 2 * 3 + 1 = %g\n", y.back());
  } else {
    std::puts("saxpy: built, but there is no GPU to run on");
  }
}
