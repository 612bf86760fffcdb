"""One module for each file format. `knncore.io.registry` lists them."""
