#pragma once

const char* greeting();
int answer();
