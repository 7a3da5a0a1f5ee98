"""Where models come from, and their ONNX graphs at each precision."""
