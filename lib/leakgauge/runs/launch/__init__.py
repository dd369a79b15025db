"""All that happens before Java starts: versions, jars, properties and the command."""
