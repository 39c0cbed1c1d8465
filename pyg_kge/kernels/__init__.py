"""Operations whose fastest form depends on the device, and the only code that asks which it is.

A loop that Numba compiles for a CPU stands beside the torch code that other devices run, and the
tests compare the two.
"""

__all__: list[str] = []
