"""The job behind each command. The others build on `sweep`."""
