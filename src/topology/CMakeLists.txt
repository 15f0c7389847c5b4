add_engine_module(topology rankfold_core rankfold_config PkgConfig::hwloc)
