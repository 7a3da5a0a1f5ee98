"""The reading of outputs as classes, boxes or a mask, and their drawing."""
