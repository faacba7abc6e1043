"""The programs that run an exported model, behind one interface: `base.Engine`."""
