"""Scoring a refiner or a detector against a user's annotations. Nothing here changes a model."""
