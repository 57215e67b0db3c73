"""SSD, YOLO, and the R-CNN family."""
