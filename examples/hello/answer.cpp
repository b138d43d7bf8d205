#include "hello.h"

int answer() { return 42; }
