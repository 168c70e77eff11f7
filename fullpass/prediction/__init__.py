"""`predict`: from a file to a file of answers, in one process or as a Beam job."""
