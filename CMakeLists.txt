cmake_minimum_required(VERSION 3.16)
project(vad_ros C CXX)

find_package(ament_cmake REQUIRED)
find_package(ament_cmake_python REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(builtin_interfaces REQUIRED)
find_package(geometry_msgs REQUIRED)
find_package(sensor_msgs REQUIRED)
find_package(std_msgs REQUIRED)

rosidl_generate_interfaces(${PROJECT_NAME}
  msg/Speaker.msg
  msg/SpeakingEvent.msg
  msg/SpeakingStatus.msg
  msg/SpeakingStatusArray.msg
  srv/WhoSpoke.srv
  DEPENDENCIES builtin_interfaces geometry_msgs sensor_msgs std_msgs
)

# The generator owns the Python package's install target, so ours is laid over it afterwards.
ament_get_python_install_dir(python_dir)
install(DIRECTORY vad_ros/ DESTINATION ${python_dir}/vad_ros PATTERN "__pycache__" EXCLUDE PATTERN "*.pyc" EXCLUDE)
install(DIRECTORY models DESTINATION ${python_dir}/vad_ros/data)
# Definitions as plain text, for reading and writing bags without ROS.
install(DIRECTORY msg resource DESTINATION ${python_dir}/vad_ros/data FILES_MATCHING PATTERN "*.msg")
install(DIRECTORY config launch DESTINATION share/${PROJECT_NAME} PATTERN "__pycache__" EXCLUDE)
install(PROGRAMS scripts/vad_node scripts/turn_to_speaker scripts/vad-ros DESTINATION lib/${PROJECT_NAME})
install(PROGRAMS scripts/vad-ros DESTINATION bin)

if(BUILD_TESTING)
  find_package(ament_cmake_pytest REQUIRED)
  foreach(name launch node worker)
    ament_add_pytest_test(${name} test/nodes/test_${name}.py TIMEOUT 900)
  endforeach()
endif()

ament_export_dependencies(rosidl_default_runtime)
ament_package()
