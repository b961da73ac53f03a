"""The Storm driver: the runtime of spouts and bolts, their wire format and control channel, and `sparse` support."""
