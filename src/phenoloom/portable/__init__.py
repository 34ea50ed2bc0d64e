"""A static model as plain data, and as SQL, so that it can be applied without Python."""
