"""The `report` command, which reads and shows stored runs of any command."""
