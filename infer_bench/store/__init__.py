"""What is kept on disk: the artifact cache and the run folder."""
