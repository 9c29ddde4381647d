"""E2B's templates. A build makes a profile, and the result of its setup."""
