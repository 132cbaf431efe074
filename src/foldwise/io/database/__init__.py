"""Reading and writing database tables through SQLAlchemy. Only `location` may be imported without loading it."""
