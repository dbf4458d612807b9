"""Handwritten digits, by E. Alpaydin and C. Kaynak (UCI), from scikit-learn."""

import torch


def digits() -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return `x_train, y_train, x_test, y_test`. A row of x is 8×8 pixels, from 0 to 1.

    Every fourth image is held out, so the split does not depend on a seed.
    """
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    x = torch.tensor(pixels / 16, dtype=torch.float32)
    y = torch.tensor(labels, dtype=torch.int64)
    held_out = torch.arange(len(x)) % 4 == 0
    return x[~held_out], y[~held_out], x[held_out], y[held_out]
