"""From PyTorch weights to a bundle of ONNX graphs that the runtime can run."""
