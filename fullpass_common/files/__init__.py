"""Files on a disk or in an object store, and how runs keep out of each other's way there."""
