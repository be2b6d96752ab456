"""Finds, decodes and measures the images of rows and requests. Pillow is imported only once there is one."""
