"""Gaussian maths that both models share: moments, densities, priors, conditioning."""
