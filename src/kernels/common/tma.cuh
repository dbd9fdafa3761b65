// Descriptors for the tensor memory accelerator, encoded without linking to the driver library.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

#include <cstdint>

namespace hilt {

struct TmaMatrix {
  const void* data;
  int element_bytes;  // 1, 2 or 8, or 4 for fp32 that is rounded to TF32 as it is loaded.
  int64_t rows, cols, row_bytes;
  int64_t twin_offset = 0;  // If not zero, a second matrix lies this many bytes on, and a box alternates their rows.
  int64_t layers = 0,
          layer_bytes = 0;  // If there are layers, the map has a third dimension, which a box does not span.
};

// Dimensions run from the innermost, whose stride is left out. A box whose rows are 32, 64 or 128 bytes long is
// swizzled in shared memory; any other is stored plainly.
template <int Rank>
cudaError_t encode_tensor_map(CUtensorMap& map, const void* data, int element_bytes, const cuuint64_t (&sizes)[Rank],
                              const cuuint64_t (&stride_bytes)[Rank - 1], const cuuint32_t (&box)[Rank]) {
  static const auto encode = [] {
    void* function = nullptr;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
  }();
  if (!encode) return cudaErrorCallRequiresNewerDriver;
  const cuuint32_t steps[] = {1, 1, 1, 1, 1};
  const auto type = element_bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                    : element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                    : element_bytes == 8 ? CU_TENSOR_MAP_DATA_TYPE_UINT64
                                         : CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  const int line = box[0] * element_bytes;
  const auto swizzle = line == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                       : line == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                       : line == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                                    : CU_TENSOR_MAP_SWIZZLE_NONE;
  const CUresult status =
      encode(&map, type, Rank, const_cast<void*>(data), sizes, stride_bytes, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
             swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return status == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

inline cudaError_t encode_tensor_map(CUtensorMap& map, const TmaMatrix& matrix, int box_rows, int box_cols) {
  const cuuint64_t rows = matrix.rows, cols = matrix.cols, pitch = matrix.row_bytes, twin = matrix.twin_offset;
  const cuuint32_t height = box_rows, width = box_cols;
  if (matrix.layers) {
    const cuuint64_t layers = matrix.layer_bytes ? matrix.layers : 1, step = layers > 1 ? matrix.layer_bytes : pitch;
    return encode_tensor_map<3>(map, matrix.data, matrix.element_bytes, {cols, rows, layers}, {pitch, step},
                                {width, height, 1});
  }
  if (!twin)
    return encode_tensor_map<2>(map, matrix.data, matrix.element_bytes, {cols, rows}, {pitch}, {width, height});
  return encode_tensor_map<3>(map, matrix.data, matrix.element_bytes, {cols, 2, rows}, {twin, pitch},
                              {width, 2, height});
}

}  // namespace hilt
