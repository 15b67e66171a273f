"""A small, slow JPEG 2000 writer for the streams that no encoder at hand writes.

It shares no code with the decoder, and it knows what each stream must decode
to at any `reduce` and `layers`. test_writer.py holds it to OpenJPEG.
"""
