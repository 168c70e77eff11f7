"""`fullpass init`: finds the files, samples their rows, and drafts a job for them."""
