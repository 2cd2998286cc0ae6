"""What a run keeps in its workdir, under which keys, and which process writes it."""
