"""Scoring a detector against true boxes. Nothing here is used in training."""
