"""LabelMe JSON, which X-AnyLabeling saves too: a file for each image."""
