"""The only way out of a sandbox: policy, name lookup and relay."""
