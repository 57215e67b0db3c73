root_dir=$(cd $(dirname ${BASH_SOURCE[0]})/../.. && pwd)
cd $root_dir
build/tools/get_image_size scenes list.txt name_size.txt
build/tools/convert_annoset --anno_type=detection --label_map_file=labels.prototxt \
  --check_label=True --shuffle=False --encode_type= --encoded=True scenes/ list.txt boxes_lmdb
python2.7 examples/boxes/ssd_boxes.py
