// Descriptors for the tensor memory accelerator, encoded without linking to the driver library.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

#include <cstdint>

namespace hilt {

struct TmaMatrix {
  const void* data;
  int element_bytes;  // 1 or 2.
  int64_t rows, cols, row_bytes;
  int64_t twin_offset = 0;  // If not zero, a second matrix lies this many bytes on, and a box alternates their rows.
};

// A box whose rows are 32, 64 or 128 bytes long is swizzled in shared memory; any other is stored plainly.
inline cudaError_t encode_tensor_map(CUtensorMap& map, const TmaMatrix& matrix, int box_rows, int box_cols) {
  static const auto encode = [] {
    void* function = nullptr;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
  }();
  if (!encode) return cudaErrorCallRequiresNewerDriver;
  const bool twins = matrix.twin_offset != 0;
  const cuuint64_t sizes[] = {cuuint64_t(matrix.cols), cuuint64_t(twins ? 2 : matrix.rows), cuuint64_t(matrix.rows)};
  const cuuint64_t strides[] = {cuuint64_t(twins ? matrix.twin_offset : matrix.row_bytes),
                                cuuint64_t(matrix.row_bytes)};
  const cuuint32_t box[] = {cuuint32_t(box_cols), cuuint32_t(twins ? 2 : box_rows), cuuint32_t(box_rows)};
  const cuuint32_t steps[] = {1, 1, 1};
  const auto type = matrix.element_bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16;
  const int line = box_cols * matrix.element_bytes;
  const auto swizzle = line == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                       : line == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                       : line == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                                    : CU_TENSOR_MAP_SWIZZLE_NONE;
  const CUresult status = encode(&map, type, twins ? 3 : 2, const_cast<void*>(matrix.data), sizes, strides, box, steps,
                                 CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                                 CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return status == CUDA_SUCCESS ? cudaSuccess : cudaErrorInvalidValue;
}

}  // namespace hilt
