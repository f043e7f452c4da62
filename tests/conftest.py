import jaxac

# Two devices on any machine, so that the sharded paths are tested.
jaxac.use_cpu_cores(2)
