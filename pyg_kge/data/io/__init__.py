"""Files and other sources, read as three columns of labels."""
