"""Training UBBR, the universal bounding-box regressor of Lee, Kwak and Cho, in PyTorch."""
