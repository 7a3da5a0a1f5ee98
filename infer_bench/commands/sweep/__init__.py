"""`sweep`: its workflow, and the stages that no other command has."""
