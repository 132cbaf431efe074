"""The stored formats, as msgspec structs whose field names are the stored keys.

The structs are independent of the in-memory classes, so renaming an attribute cannot change a file. Never rename or
remove a field here.

To add a key, add a field with a default, and set it in the matching `encode_` and `decode_` functions. Older files
then load with the default, and unknown keys are ignored. Increase a format's version only if an older reader would
misread the new files, and convert the older files in `foldwise.persistence.migrations`.
"""
