/* Names that are never given twice, on any node. */
#pragma once

#include <stddef.h>

#define RANDOM_NAME_MAX 32

/* Writes `length` letters and digits, five random bits each, and no terminator. */
void random_name(char *name, size_t length);
