"""An SSH server for one sandbox at a time. It turns each channel into operations of the guest."""
