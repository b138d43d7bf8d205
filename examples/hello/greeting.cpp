#include "hello.h"

const char* greeting() { return "hello"; }
