"""The only home of icet's conventions: lattices, cluster vectors, compositions and mapping."""
