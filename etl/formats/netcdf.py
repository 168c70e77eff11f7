"""NetCDF 3 and 4. The second is HDF5, and a file's name does not tell which of them it is."""

from etl.formats.hdf5 import Hdf5Reader


class NetcdfReader(Hdf5Reader):
    extensions = (".nc", ".nc3", ".nc4", ".cdf", ".netcdf")
