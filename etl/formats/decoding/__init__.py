"""Applies what an HDF5, NetCDF or MATLAB file says about its own arrays."""
