"""LIBSVM's model file."""

from collections.abc import Mapping

import numpy as np

CLASSIFIERS = {"c_svc", "nu_svc"}
KERNEL_PARAMETERS = {
    "linear": [],
    "polynomial": ["degree", "gamma", "coef0"],
    "rbf": ["gamma"],
    "sigmoid": ["gamma", "coef0"],
}


def model_text(
    svm_type: str,
    kernel: str,
    parameters: Mapping[str, float],
    coefficients: np.ndarray,
    vectors: np.ndarray,
    bias: float,
    sigmoid: np.ndarray | None,
) -> str:
    """A model whose decision value is positive for the target, which has label 1."""
    lines = [f"svm_type {svm_type}", f"kernel_type {kernel}"]
    lines += [f"{name} {parameters[name]!r}" for name in KERNEL_PARAMETERS[kernel]]
    lines += ["nr_class 2", f"total_sv {len(vectors)}", f"rho {-float(bias)!r}"]
    if svm_type in CLASSIFIERS:
        lines.append("label 1 -1")
        if sigmoid is not None:
            lines += [f"probA {-float(sigmoid[0])!r}", f"probB {-float(sigmoid[1])!r}"]
        lines.append(f"nr_sv {(coefficients > 0).sum()} {(coefficients < 0).sum()}")
    lines.append("SV")
    template = "%r " + " ".join(f"{index}:%.9g" for index in range(1, vectors.shape[1] + 1))
    for row in np.argsort(coefficients < 0, kind="stable"):
        lines.append(template % (float(coefficients[row]), *vectors[row].tolist()))
    return "\n".join(lines) + "\n"
