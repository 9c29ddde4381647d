"""The system call filter: its rules as data, and their compiler."""
