"""Not a likelihood: the loss is the parameter itself."""

import triton.language as tl

from fusednll.backends.triton.language import device_function


@device_function
def given(parameters: tl.tuple, y: tl.tensor, scalar: tl.tensor, formula: tl.constexpr) -> tl.tuple:
    return parameters[0].value, 1.0, 0.0
