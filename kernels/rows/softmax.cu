// Softmax, log-softmax and cross-entropy along contiguous rows.

#include "team.cuh"

using RowTeam = Team;
using RowSizes = Sizes;

#include "softmax.cuh"
