"""What the SSH server and the configuration of its clients agree on."""

# SSH cannot leave out the login name, so this one stands for the image's own user.
DEFAULT_LOGIN = "crannog"

# The quickest that both sides have. The stream runs inside the API's own connection.
CIPHER = "aes128-gcm@openssh.com"
KEY_EXCHANGE = "curve25519-sha256"
