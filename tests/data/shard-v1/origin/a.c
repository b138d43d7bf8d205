#include "v.h"
int v = V;
