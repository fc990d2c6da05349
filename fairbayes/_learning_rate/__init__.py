"""The automatic learning rate, and its calibration."""
