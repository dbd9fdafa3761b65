// What each tap adds to the key by which a table's rows are ordered.
#pragma once

#include "kernels/sparse_map/op.hpp"

namespace hilt::sparse_map {

// Returns the length of the key in bits.
int assign_key_bits(const Search& search, uint32_t (&tap_keys)[SurveyArgs::kTapKeys]);

}  // namespace hilt::sparse_map
