add_engine_module(bootstrap rankfold_transport)
target_include_directories(rankfold_bootstrap SYSTEM PRIVATE ${pmix_INCLUDE_DIRS}) # The library is loaded at run time.
