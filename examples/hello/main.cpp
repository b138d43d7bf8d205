#include <cstdio>

#include "hello.h"

int main() { std::printf("%s %d\n", greeting(), answer()); }
