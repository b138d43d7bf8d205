#pragma once

#include <vector>

// Adds a * x to y on the GPU. Returns false if there is none.
bool saxpy(float a, const std::vector<float>& x, std::vector<float>& y);
