"""From a target to draws: a pilot tunes the kernels, and frozen chains or particles follow."""

from fairbayes._sampling.blocks import BlockTarget
from fairbayes._sampling.chains import sample
from fairbayes._sampling.particles import sample_particles
from fairbayes._sampling.target import Draws, Gaussian, Hierarchy, Prior, Target

__all__ = [
    "BlockTarget",
    "Draws",
    "Gaussian",
    "Hierarchy",
    "Prior",
    "Target",
    "sample",
    "sample_particles",
]
