// Softmax, log-softmax and cross-entropy along contiguous rows.

#include "team.cuh"
// It needs the team.
#include "softmax.cuh"
