add_engine_module(transport rankfold_kernels rankfold_memory rankfold_net rankfold_schedule)
target_include_directories(rankfold_transport SYSTEM PUBLIC ${verbs_INCLUDE_DIRS}) # The library is loaded at run time.
