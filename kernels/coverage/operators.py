"""The operators of rooftile.torch that PyTorch has too. To cover another, give it an entry here."""

from . import attention, convolution, gemms, rows
from .drawing import Operator

OPERATORS = (
    Operator("linear", gemms.draw_linear, gemms.linear_arguments, gemms.blas_libraries),
    Operator(
        "matmul",
        gemms.draw_matmul,
        gemms.matmul_arguments,
        gemms.blas_libraries,
        theirs=gemms.their_matmul,
    ),
    Operator(
        "grouped_mm",
        gemms.draw_grouped,
        gemms.grouped_arguments,
        theirs=gemms.their_grouped,
        reference=gemms.grouped_reference,
        # In FP16 PyTorch's waits for the GPU, which would flatter a mean. So BF16 has all the usual cases.
        dtypes=("bf16",) * 10 + ("f16",),
        count=46,
    ),
    Operator("softmax", rows.draw_softmax, rows.softmax_arguments),
    Operator("log_softmax", rows.draw_log_softmax, rows.softmax_arguments),
    Operator(
        "cross_entropy",
        rows.draw_cross_entropy,
        rows.cross_entropy_arguments,
    ),
    Operator("rms_norm", rows.draw_rms_norm, rows.rms_norm_arguments),
    Operator("layer_norm", rows.draw_layer_norm, rows.layer_norm_arguments),
    Operator(
        "conv2d", convolution.draw, convolution.arguments, convolution.libraries, has_backward=False
    ),
    Operator(
        "scaled_dot_product_attention",
        attention.draw,
        attention.arguments,
        attention.backends,
        reference=attention.reference,
        further=attention.masked_problems,
    ),
)
