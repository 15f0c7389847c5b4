add_engine_module(util PkgConfig::sodium nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(rankfold_util PUBLIC RANKFOLD_VERSION="${PROJECT_VERSION}")
target_include_directories(rankfold_util PUBLIC ${PROJECT_SOURCE_DIR}/include)
