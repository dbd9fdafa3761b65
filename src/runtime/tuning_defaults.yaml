# The shapes of tuning_defaults.txt. To make its entries anew, run this on an idle H100:
#   HILT_TUNING=none hilt tune --workloads src/runtime/tuning_defaults.yaml --output src/runtime/tuning_defaults.txt
# With more rows than these, tuning gains little over the cost model.
# Keep the entries that were timed in an MLP block (hilt bench mlp). Their down projections take over half of the shared
# memory, so that no two blocks share a multiprocessor: that costs 1 us in a row of such products, and saves 3 us there.
- A: [e4m3, bf16, fp8_block]
  m: [16, 32, 64, 128, 256]
  weights: [llama3-8b, qwen3-8b, 2112x7168]
- A: e4m3
  swiglu: true
  m: [16, 32, 64, 128, 256]
  weights: [28672x4096, 24576x4096]
