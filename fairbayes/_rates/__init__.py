"""Choosing a learning rate, and comparing models."""

from fairbayes._rates.calibration import Calibration, calibrate
from fairbayes._rates.leave_one_out import LooRisk, loo_risk
from fairbayes._sampling.auto_rate import auto_rate

__all__ = ["Calibration", "LooRisk", "auto_rate", "calibrate", "loo_risk"]
