"""The timing loop, the block runner, the output check and the sensors."""
