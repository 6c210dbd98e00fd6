<!-- A bring-up file for yolo_ros and vad_ros, to copy. Both have arguments named model, device
     and namespace, and included files share their arguments, so each has a group of its own. -->
<launch>
  <arg name="camera" default="/camera/image_raw"/>
  <group>
    <include file="$(find-pkg-share yolo_bringup)/launch/yolo.launch.py">
      <arg name="input_image_topic" value="$(var camera)"/>
      <arg name="model" value="yolov8n.pt"/>
      <arg name="device" value="cpu"/>
    </include>
  </group>
  <group>
    <include file="$(find-pkg-share vad_ros)/launch/vad.launch.py">
      <arg name="image_topic" value="$(var camera)"/>
      <arg name="detector" value="yolo_msgs"/>
      <arg name="detections_topic" value="/yolo/tracking"/>
    </include>
  </group>
</launch>
