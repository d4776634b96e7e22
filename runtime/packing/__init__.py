"""`tightbox pack`: one ONNX file that does all of `refine`. It needs the extra `pack`."""
