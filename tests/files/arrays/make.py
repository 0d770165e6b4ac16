"""Writes the arrays that the readers' tests expect, with NumPy itself."""

from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
BASE = np.arange(24).reshape(2, 3, 4) - 5

np.savez_compressed(
    HERE / "types.npz",
    f2=BASE.astype("<f2"),
    f4=BASE.astype("<f4"),
    f8_big=BASE.astype(">f8"),
    i1=BASE.astype("i1"),
    i2_big=BASE.astype(">i2"),
    i8=BASE.astype("<i8"),
    fortran=np.asfortranarray(BASE.astype("<f4")),
)
np.savez(HERE / "labelled.npz", X=BASE.astype("f4"), lengths=[3, 2], y=np.array(["één", "no"]))
np.savez(HERE / "steps.npz", x=BASE.astype("f4"), y=BASE[:, :, 0] / 2)
np.save(HERE / "x_train.npy", BASE.reshape(6, 4) / 4)
np.save(HERE / "y_train.npy", np.array([0, 1, 0, 1, 1, 0], dtype="u1"))
np.save(HERE / "objects.npy", np.array([None], dtype=object))
np.savez(
    HERE / "transcribed.npz",
    features=np.random.default_rng(1).normal(size=(6, 7, 3)).astype("f4"),
    lengths=[7, 5, 7, 3, 6, 2],
    transcripts=["ab", "ba", "aaø", "", "øb", "bab"],
)
