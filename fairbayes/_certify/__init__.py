"""Certificates: bounds on a fit's risk and gap in the population, under one total delta."""

from fairbayes._certify.certificate import Certificate
from fairbayes._certify.routes import certify
from fairbayes._certify.subject import Subject

__all__ = ["Certificate", "Subject", "certify"]
