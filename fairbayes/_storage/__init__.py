"""A fit as one netCDF file, and back."""
