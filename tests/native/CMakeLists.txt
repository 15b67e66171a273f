# Each source is a program that fails by its exit status. Its argument is the
# folder that write_samples.py fills.
enable_testing()
file(GLOB programs CONFIGURE_DEPENDS *.cpp)
foreach(source ${programs})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE j2k)
  add_test(NAME ${name} COMMAND ${name} ${PROJECT_SOURCE_DIR}/build/samples)
endforeach()
