add_engine_module(config rankfold_util)
configure_file(${PROJECT_SOURCE_DIR}/frontends/ops/setting_rows.inc . COPYONLY)
target_include_directories(rankfold_config PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
