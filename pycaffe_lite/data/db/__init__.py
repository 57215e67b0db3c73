"""Files of many samples: LMDB, LevelDB and HDF5."""
