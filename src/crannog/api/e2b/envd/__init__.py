"""What E2B's clients send to port 49983, answered by the daemon and the guest, with no envd."""
