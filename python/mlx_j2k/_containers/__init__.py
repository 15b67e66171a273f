"""The private parts of `dicom` and `tiff`."""
