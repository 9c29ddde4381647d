"""Work inside sandboxes, through their guests."""
