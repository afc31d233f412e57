/* Repeatable random numbers for property tests. */
#pragma once

#include <stdint.h>

/* SplitMix64: any value of `*state` is a good seed. */
static inline uint64_t seeded_bits(uint64_t *state)
{
	uint64_t bits = *state += UINT64_C(0x9e3779b97f4a7c15);
	bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
	return bits ^ bits >> 31;
}

static inline uint32_t seeded_below(uint64_t *state, uint32_t bound)
{
	return (uint32_t)((seeded_bits(state) >> 32) * bound >> 32);
}
