"""The H13 datapath. It sees task bytes and memory, never a model."""
