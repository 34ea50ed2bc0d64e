"""Several hospitals, one model: what a site may send, and how the files add up."""
