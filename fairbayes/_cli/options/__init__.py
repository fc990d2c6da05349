"""Each command's options. Nothing here imports a heavy library, so that --help is quick."""
