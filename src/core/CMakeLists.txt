add_engine_module(core rankfold_util)
