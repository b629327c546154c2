"""All that wraps icet and mchammer: cluster spaces as tables, cluster vectors, containers and files."""
