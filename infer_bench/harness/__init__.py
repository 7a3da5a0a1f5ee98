"""What the commands share: the request, the models, the plan, and the stages of a run."""
