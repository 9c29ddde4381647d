"""The programs in a sandbox's pod."""
