"""Accuracy against epsilon, of classifiers that are trained on private samples."""
