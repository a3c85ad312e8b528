/* The most that a whole node can do, as 'hpcctl selftest' measured it. Once a node has them, each
 * header and summary from it has a member such as
 *
 *     "ceilings":{"flops_dp":3.1e12,"flops_sp":6.2e12,"memory_bandwidth":2.9e11,
 *                 "cores":64,"sockets":2,"time_us":1798200000023456}
 *
 * The first three are in FLOP/s and B/s, like the sets' metrics of those names. */
#pragma once

#include "util/json.h"
#include "util/units.h"

struct ceilings {
    double flops_dp;
    double flops_sp;
    double memory_bandwidth;
    uint64_t cores;
    uint64_t sockets;
    bool at_least; /* other work ran meanwhile, so the node may do more */
    uint64_t time_us;
};

/* From a header or a summary. False if it has none, or none that make sense. */
static inline bool ceilings_read(const json_t *record, struct ceilings *ceilings)
{
    const json_t *from = json_object_get(record, "ceilings");
    *ceilings = (struct ceilings){
        .flops_dp = json_number_value(json_object_get(from, "flops_dp")),
        .flops_sp = json_number_value(json_object_get(from, "flops_sp")),
        .memory_bandwidth = json_number_value(json_object_get(from, "memory_bandwidth")),
        .cores = json_get_u64(from, "cores"),
        .sockets = json_get_u64(from, "sockets"),
        .at_least = json_get_bool(from, "at_least"),
        .time_us = json_get_u64(from, "time_us"),
    };
    return ceilings->flops_dp >= 1 && ceilings->flops_sp >= 1 && ceilings->memory_bandwidth >= 1 &&
           ceilings->cores > 0 && ceilings->sockets > 0;
}

static inline json_t *ceilings_describe(const struct ceilings *ceilings)
{
    return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o*, s:o}", "flops_dp",
                     json_u64(whole_part(ceilings->flops_dp, INT64_MAX)), "flops_sp",
                     json_u64(whole_part(ceilings->flops_sp, INT64_MAX)), "memory_bandwidth",
                     json_u64(whole_part(ceilings->memory_bandwidth, INT64_MAX)), "cores",
                     json_u64(ceilings->cores), "sockets", json_u64(ceilings->sockets), "at_least",
                     ceilings->at_least ? json_true() : NULL, "time_us",
                     json_u64(ceilings->time_us));
}
