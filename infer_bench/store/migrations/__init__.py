"""What earlier releases stored, brought to the current shape as it is read.

No other code knows an older shape. What a release did not record stays null, and the stored files
are never rewritten.
"""
