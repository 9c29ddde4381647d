"""What the cell and the virtual machine in it agree on."""

# The host's end of the tap. No workload can send from it, so the guest answers nobody else.
KEEPER_ADDRESS = "198.18.0.3"
GUEST_PORT = 1
# Both ends have it, so neither needs ARP.
HARDWARE_ADDRESS = "02:00:00:00:00:01"

FILES_TAG = "files"
READY = b"crannog: ready"

# In the initramfs.
MODULES = "modules"
FILTER = "filter"
