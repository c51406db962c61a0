"""The files that stuntdouble writes and reads."""
