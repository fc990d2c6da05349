"""The Gibbs loss as a PyMC term with its step, and the projection of any model's posterior."""
