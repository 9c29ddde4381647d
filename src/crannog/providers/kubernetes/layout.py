"""What the server and the programs in a pod agree on."""

PORT = 2  # The warden's. As with the gateway's port, no workload will miss it.

KIT = "/.crannog"  # The guest with its interpreter, and the trusted roots. The sandbox cannot write there.
DOOR = f"{KIT}/door.sock"  # Where the guest meets the warden, once.
PRIVATE = "/run/crannog"  # The warden's key, its socket to the guest, and its notes.
OUTPUT = "/.crannog-output"  # Processes' records and output: kept by hibernation, and by no snapshot.

HELPER_MEMORY = 512 << 20  # The limit of the warden's container.

SERVER_VARIABLE = "CRANNOG_SERVER_CERTIFICATE"
