"""Measures the policy gradient's estimators, and solves tabular tasks to compare them with."""
