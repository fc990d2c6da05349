"""Certificates: bounds on a fit's risk and gap in the population, under one total delta."""
