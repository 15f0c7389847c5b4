find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

# NB_DOMAIN: the modules have a private libstdc++, so their exception translator must not see other packages' exceptions.
nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN rankfold
                    native/array.cc native/comm.cc native/interrupts.cc native/module.cc)
set(modules _native)
set(libraries rankfold)
if(RANKFOLD_OPS)
  nanobind_add_module(_ops NB_SUPPRESS_WARNINGS NB_DOMAIN rankfold ops/module.cc)
  if(TARGET cxx_runtime_stub)
    target_link_libraries(_ops PRIVATE $<TARGET_FILE:cxx_runtime_stub>)
  endif()
  list(APPEND modules _ops)
  list(APPEND libraries rankfold_ops)
endif()
add_custom_target(python_modules DEPENDS ${modules})
foreach(module library IN ZIP_LISTS modules libraries)
  target_include_directories(${module} PRIVATE .)
  target_link_libraries(${module} PRIVATE ${library})
  set_target_properties(${module} PROPERTIES INSTALL_RPATH $ORIGIN/lib)
  set_target_properties(${library} PROPERTIES VERSION 0) # A wheel cannot contain symlinks.
endforeach()

install(TARGETS ${modules} DESTINATION . COMPONENT python)
install(TARGETS ${libraries} LIBRARY DESTINATION lib COMPONENT python NAMELINK_SKIP)
install(TARGETS rankfold_command DESTINATION bin COMPONENT python)
# The backend is compiled on first use, against the user's torch.
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/rankfold common torch_backend DESTINATION source COMPONENT python)
