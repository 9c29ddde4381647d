"""What the cell and the virtual machine in it agree on."""

# The cell's end of the link. No workload can send from it, and the guest answers nobody else.
KEEPER_ADDRESS = "198.18.0.3"
GUEST_PORT = 1
HARDWARE_ADDRESS = "02:00:00:00:00:01"

FILES_TAG = "files"
PLAN = "plan"  # Among the served files, beside the sandbox's root.
READY = b"crannog: ready"  # On the console.

# In the initramfs.
KIT, MODULES, FILTER, FILES = "/kit", "/modules", "/filter", "/files"
