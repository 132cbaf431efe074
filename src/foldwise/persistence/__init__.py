"""Run directories, model files and checkpoints. `schema` defines their formats, and `migrations` reads old ones."""
