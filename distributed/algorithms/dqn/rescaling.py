"""Value rescaling (Pohlen et al., 2018), for arrays and tensors alike."""

from typing import Any

_LINEAR_SHARE = 1e-3


def rescaled(value: Any) -> Any:
    """Is sign(x) (sqrt(|x| + 1) - 1) + 0.001 x."""
    return value / ((abs(value) + 1) ** 0.5 + 1) + _LINEAR_SHARE * value


def slope_of_rescaled(value: Any) -> Any:
    """Returns the derivative of `rescaled`."""
    return 0.5 / (abs(value) + 1) ** 0.5 + _LINEAR_SHARE


def unscaled(value: Any) -> Any:
    """Undoes `rescaled`. The usual formula loses most of a float32's digits near zero."""
    slope = 1 + 2 * _LINEAR_SHARE
    root = 2 * value / (slope + (slope**2 + 4 * _LINEAR_SHARE * abs(value)) ** 0.5)
    return root * (abs(root) + 2)
