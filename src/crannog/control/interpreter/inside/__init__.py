"""Programs that are copied into sandboxes and never imported here. They must run on Python 3.8."""
