"""Copies of a results folder for MLflow and TensorBoard."""
