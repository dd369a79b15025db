"""Result folders: who may write to one, how a result is put in place, and whether it is intact."""
