/* The sampler that needs neither BPF nor privileges. It reads threads from /proc, and gives a clock
 * (thread_clock.h) to each that it finds at work.
 *
 * A process with one thread and no library of any class can only be computing. It gets no clock, so
 * that a build or a serial program is seldom interrupted. */
#pragma once

#include "daemon/collect/time/reading.h"

extern const struct time_sampler perf_sampler;
