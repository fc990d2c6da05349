"""Compiled sampling kernels: arrays in, arrays out, the random generator passed in."""
