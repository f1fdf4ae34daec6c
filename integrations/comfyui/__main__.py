"""Prints the path of the file that goes into ComfyUI's custom_nodes."""

from . import NODE

if __name__ == "__main__":
    print(NODE)
