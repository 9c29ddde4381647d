"""What every call goes through, whatever its route."""
