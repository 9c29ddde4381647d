"""Many byte streams over one pipe, which may break and be replaced."""
