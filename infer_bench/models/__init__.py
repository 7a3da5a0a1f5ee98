"""Where models come from: the catalogue, checkpoints, export and ONNX files."""
