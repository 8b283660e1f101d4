"""Images, video and boxes, in numpy and OpenCV."""
