"""From outputs to classes, boxes or a mask, and their drawing."""
