"""Run the topology on this machine for `sparse run`: fetch Storm's jars, and start and supervise its JVMs."""
