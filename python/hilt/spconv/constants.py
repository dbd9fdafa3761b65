"""Switches that models set on spconv. hilt needs none of them, so they change nothing."""

SPCONV_USE_DIRECT_TABLE = True
SPCONV_ALLOW_TF32 = False  # hilt follows torch.backends.cuda.matmul.
ALL_WEIGHT_IS_KRSC = True
FILTER_HWIO = False
