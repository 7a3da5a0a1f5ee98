"""`report`: stored runs of any command, read again and shown."""
