"""Workers, the one timing loop, the schedule and the sensors."""
